"""Runs the stage `evaluate`. Its code is in the module that is imported here."""

from milemark.traces.stages.evaluate import main

if __name__ == "__main__":
    main()
