"""Print what pyproject.toml requires with some extras, such as `dask,s3`, for `pip install -r`."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = project["optional-dependencies"]
requirements = project["dependencies"]
for name in sys.argv[1].replace(",", " ").split():
    if name not in extras:
        sys.exit(f"There is no extra {name}. The extras are {', '.join(extras)}.")
    requirements += extras[name]
print("\n".join(requirements))
