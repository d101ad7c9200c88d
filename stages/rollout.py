"""Runs the stage `rollout`. Its code is in the module that is imported here."""

from milemark.stages.rollout import main

if __name__ == "__main__":
    main()
