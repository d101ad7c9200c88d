"""The route policies of release 0.2.0: a network within hand-written rules.

Such a policy needs its ceilings, gates, action range and brake to drive as it did. This package is
loaded only for such a file, and nothing new is trained with it.
"""
