"""A workspace's synthetic logs, generated once for each setting and version of the generator."""

from dataclasses import asdict
from pathlib import Path

from milemark.base.files import remove_tree
from milemark.base.hashing import value_hash
from milemark.base.progress import say
from milemark.pipeline.fingerprint import fingerprint
from milemark.scenarios import demo
from milemark.scenarios.demo.config import DemoConfig, TraceDemoConfig
from milemark.store.workspace import Workspace


def demo_logs(workspace: Workspace, config: DemoConfig | TraceDemoConfig) -> Path:
    say("survey: no source is set, so this run uses synthetic demo logs")
    folder, stamp = workspace.state / "demo", workspace.state / "demo.key"
    generator = Path(demo.__file__).with_name(
        "logs.py" if isinstance(config, DemoConfig) else "traces.py"
    )
    key = value_hash([asdict(config), fingerprint(generator, generator.parent)])
    if not (folder.exists() and stamp.exists() and stamp.read_text() == key):
        from milemark.scenarios.demo.logs import write_demo
        from milemark.scenarios.demo.traces import write_traces

        stamp.unlink(missing_ok=True)
        remove_tree(folder)
        if isinstance(config, DemoConfig):
            write_demo(folder, config)
        else:
            write_traces(folder, config)
        stamp.write_text(key)
    return folder
