import subprocess
import sys

import psutil

from support.commands import all_ended, wait_for

OWNER = """
import subprocess, time
from milemark.runner.reaper import Reaper

service = subprocess.Popen(["sh", "-c", "sleep 600 & wait"], start_new_session=True)
reaper = Reaper()
reaper.add("service", service.pid)
print(flush=True)
time.sleep(600)
"""


def test_services_and_their_children_end_when_their_owner_is_killed():
    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        children = psutil.Process(owner.pid).children
        wait_for(lambda: len(children(recursive=True)) == 3)  # the shell, sleep and the reaper
        family = children(recursive=True)
        owner.kill()
    wait_for(lambda: all_ended(family), 30)
