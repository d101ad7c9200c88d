#!/bin/sh
# The tutorial docs/first-driver.md: from logs to a trained driver, in the new folder `first`.
# Arguments go to `milemark run`, as in: first_driver.sh --set demo.scenes=20
set -eu

milemark init first
cd first

milemark run "$@"

milemark ledger
milemark explain synthetic-nan

milemark compare lattice .

milemark render synthetic-0001 --policy outputs/train/policy.safetensors -o drive.png
