"""The stages of dvc.yaml: each hands its inputs and settings to its work in `pipeline`.

A workspace's `stages/<name>.py` calls `main` of the module of that name, so those names must stay.
"""
