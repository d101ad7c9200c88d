"""Runs the stage `train`. Its code is in the module that is imported here."""

from milemark.stages.train import main

if __name__ == "__main__":
    main()
