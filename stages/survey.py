"""Runs the stage `survey`. Its code is in the module that is imported here."""

from milemark.stages.survey import main

if __name__ == "__main__":
    main()
