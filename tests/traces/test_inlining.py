"""The inlining example on a real clang, with the stb libraries as its C code."""

import json
import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from PIL import Image

from milemark import MilemarkError
from milemark.traces.clang import DECISION, Clang
from support.real_data import ROOT

pytestmark = pytest.mark.xdist_group("inlining")
STB = Path("/usr/include/stb")
TRAINING = ["image", "truetype", "vorbis", "ds", "dxt", "rect_pack", "sprintf", "perlin", "hexwave"]
HELD_OUT = ["image_write", "image_resize"]
# Saves a ramp of greys, and the same at twice the size. Deflates its input.
MAIN = r"""
#include <stdio.h>
#include <string.h>
#include <stb/stb_image_resize.h>
#include <stb/stb_image_write.h>
unsigned char *stbi_zlib_compress(unsigned char *data, int length, int *written, int quality);

int main(void) {
    unsigned char small[16 * 16], large[32 * 32], text[4096];
    for (int i = 0; i < 16 * 16; i++) small[i] = i;
    stbir_resize_uint8(small, 16, 16, 0, large, 32, 32, 0, 1);
    stbi_write_png("small.png", 16, 16, 1, small, 16);
    stbi_write_png("large.png", 32, 32, 1, large, 32);
    stbi_write_jpg("large.jpg", 32, 32, 1, large, 90);
    int length = fread(text, 1, sizeof text, stdin), written;
    unsigned char *deflated = stbi_zlib_compress(text, length, &written, 8);
    fwrite(deflated, 1, written, stdout);
}
"""
TWO_CALLEES = """
void log_it(int);
static int once(int x) { return x + 1; }
int large(int x) { for (int i = 0; i < x; i++) { log_it(i); if (i % 3) log_it(x); } return x; }
int caller(int x) { return once(x) + large(x); }
"""


def skip_unless(is_there, what):
    assert is_there or not os.environ.get("CI"), f"CI must install {what}"
    if not is_there:
        pytest.skip(f"{what} is not installed")


@pytest.fixture(scope="module")
def clang():
    """The oldest that has the channel, as older ones are the more awkward."""
    found = [name for version in range(17, 40) if shutil.which(name := f"clang-{version}")]
    skip_unless(found, "clang-17 or newer, under such a name,")
    return found[0]


def test_a_trace_has_llvms_decisions_and_unspoilt_features(clang, tmp_path):
    (source := tmp_path / "a.c").write_text(TWO_CALLEES)
    trace = Clang(clang).default_trace(source)
    is_large = trace["callee_basic_block_count"] > 1
    assert sorted(is_large) == [False, True]
    assert trace[DECISION].tolist() == (~is_large).tolist()


@pytest.mark.parametrize(("decision", "is_kept"), [(0, True), (1, False)])
def test_clang_does_as_it_is_told(clang, tmp_path, decision, is_kept):
    (source := tmp_path / "a.c").write_text(TWO_CALLEES)
    Clang(clang, ["-S"]).compile(source, tmp_path / "a.s", lambda features: decision)
    assert ("once" in (tmp_path / "a.s").read_text()) == is_kept


def test_a_file_that_does_not_compile_and_a_failing_policy_do_not_hang(clang, tmp_path):
    (source := tmp_path / "a.c").write_text("int f(void) { return missing; }")
    with pytest.raises(MilemarkError, match="undeclared identifier 'missing'"):
        Clang(clang).default_trace(source)
    source.write_text(TWO_CALLEES)
    with pytest.raises(KeyError):
        Clang(clang).compile(source, tmp_path / "a.o", lambda features: features["absent"])


def write_libraries(folder, names):
    folder.mkdir()
    for name in names:
        text = f"#define STB_{name.upper()}_IMPLEMENTATION\n#include <stb/stb_{name}.h>\n"
        (folder / f"{name}.c").write_text(f"#include <stdlib.h>\n#include <string.h>\n{text}")
    return folder


def run_program(clang, objects, text):
    """Link a folder's objects with MAIN, and return what it prints and the pictures' bytes."""
    (objects / "main.c").write_text(MAIN)
    subprocess.run([clang, "main.c", *objects.glob("*.o"), "-lm"], cwd=objects, check=True)
    done = subprocess.run(["./a.out"], cwd=objects, input=text, capture_output=True, check=True)
    return done.stdout, [(objects / name).read_bytes() for name in ("large.png", "large.jpg")]


def test_the_clone_agrees_with_llvm_and_its_code_is_as_small_and_runs_right(clang, tmp_path):
    skip_unless(STB.exists(), "libstb-dev")
    words = [write_libraries(tmp_path / "c", TRAINING), tmp_path / "w", "--clang", clang]
    words += ["--held-out", write_libraries(tmp_path / "held", HELD_OUT)]
    words += ["--set", "train.cloning.updates=1000"]
    subprocess.run([sys.executable, ROOT / "examples/inlining.py", *words], check=True)

    scores = json.loads((tmp_path / "w/outputs/evaluate/scores.json").read_text())
    assert scores["held_out"]
    assert scores["figures"]["baseline_accuracy"] < 0.9 < 0.95 <= scores["figures"]["accuracy"]
    sizes = json.loads((tmp_path / "w/sizes.json").read_text())
    assert sizes["policy"]["calls"] > 100
    assert sizes["policy"]["agreement"] >= 0.95
    assert max(sizes["never"]["agreement"], sizes["always"]["agreement"]) < 0.9
    assert sizes["policy"]["bytes"] == pytest.approx(sizes["Oz"]["bytes"], rel=0.02)

    text = TWO_CALLEES.encode() * 10
    deflated, pictures = run_program(clang, tmp_path / "w/objects/policy", text)
    assert zlib.decompress(deflated) == text
    assert Image.open(tmp_path / "w/objects/policy/small.png").tobytes() == bytes(range(256))
    assert pictures == run_program(clang, tmp_path / "w/objects/Oz", text)[1]
