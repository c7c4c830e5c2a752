"""Builds and installs the package as a user would, with no network, and runs it outside the checkout."""

import importlib.metadata
import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support import ROOT

import gradops

pytestmark = pytest.mark.slow
PIP = sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir"
OFFLINE = "--no-index", "--no-deps", "--no-build-isolation"
# The large ones are for the kernels, and take the reference a minute.
CHECK_THE_SMALL_SAMPLES = """
from gradops.cli import main
from gradops.testing import machine

samples = [each for each in machine.built_in_samples() if not each.large]
machine.built_in_samples = lambda: samples
raise SystemExit(main(["check", "--device", "cpu"]))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def environment_without(*prefixes):
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}


def assert_holds_the_source(site):
    def contents(package):
        files = [*package.rglob("*.py"), package / "py.typed"]
        return {path.relative_to(package): path.read_bytes() for path in files}

    assert contents(site / "gradops") == contents(ROOT / "src" / "gradops")


def needed_by(distribution, absent, extras=()):
    """The installed distributions that this one requires, directly or not."""
    for requirement in map(Requirement, distribution.requires or ()):
        marker = requirement.marker
        applies = marker is None or any(marker.evaluate({"extra": extra}) for extra in ("", *extras))
        if applies and requirement.name not in absent:
            needed = importlib.metadata.distribution(requirement.name)
            yield needed
            yield from needed_by(needed, absent, requirement.extras)


class Installation:
    """A virtual environment with the wheel, and links to its dependencies but for the `absent` ones."""

    def __init__(self, folder, wheel, absent):
        venv.create(folder, symlinks=True)
        self.folder, self.scripts = folder, folder / "bin"
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        # With the checkout on its path, pip would take gradops for installed.
        pip = *PIP, "--python", self.scripts / "python"
        run(*pip, "install", *OFFLINE, wheel, env=environment_without("PYTHONPATH"))

        (installed,) = importlib.metadata.distributions(path=[str(self.site)])
        links = {
            name: needed.locate_file(name)
            for needed in needed_by(installed, absent)
            for name in {path.parts[0] for path in needed.files} - {"..", "__pycache__"}
        }
        for name, original in links.items():
            (self.site / name).symlink_to(original)

    def run(self, script, *arguments):
        """With only the environment's own scripts on the path, so with no compiler."""
        environment = environment_without("PYTHON", "NUMBA", "CC", "CXX") | {"PATH": str(self.scripts)}
        return run(self.scripts / script, *arguments, cwd=self.folder, env=environment)

    def locate(self, module):
        script = f"from importlib.util import find_spec; print(getattr(find_spec({module!r}), 'origin', ''))"
        return self.run("python", "-c", script).stdout.strip()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source archive, so that what that lacks is missed too."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "--target", "sdist", "--directory", folder, cwd=ROOT)
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, folder / f"gradops-{gradops.__version__}.tar.gz")
    return folder / f"gradops-{gradops.__version__}-py3-none-any.whl"


def test_the_wheel_passes_its_check_with_no_compiler_and_no_triton(wheel, tmp_path):
    installed = Installation(tmp_path, wheel, absent={"triton"})
    assert_holds_the_source(installed.site)
    assert installed.locate("triton") == ""

    printed = installed.run("gradops", "check", "--device", "cpu").stdout
    assert re.fullmatch(r"cpu .*: numba backend\n(  \w+ +ok\n)+\d+ passed, 0 failed\n", printed), printed
    # Numba caches a kernel beside its source, which shows whose kernels ran.
    assert list(installed.site.glob("gradops/ops/**/*.nbi"))


def test_without_numba_it_passes_on_the_reference_and_says_so(wheel, tmp_path):
    installed = Installation(tmp_path, wheel, absent={"triton", "numba"})
    assert Path(installed.locate("gradops")).is_relative_to(installed.site)

    done = installed.run("python", "-c", CHECK_THE_SMALL_SAMPLES)
    heading, reason, *_, totals = done.stdout.splitlines()
    assert heading.endswith("reference backend")
    assert reason == "  because importing numba failed (No module named 'numba')"
    assert re.fullmatch(r"[1-9]\d* passed, 0 failed", totals)
    assert done.stderr.count("RuntimeWarning: gradops runs its slower plain-PyTorch reference") == 1


def test_a_git_url_installs_the_same_code(tmp_path):
    """The repository is made of the working tree's files, since a checkout may come without its history."""
    repository, site = tmp_path / "gradops.git", tmp_path / "site"
    # Neither the user's settings nor the variables that a git hook sets may reach the new repository.
    environment = environment_without("GIT_") | {"GIT_CONFIG_GLOBAL": os.devnull}
    git = "git", "--git-dir", repository, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"
    run(*git, "init", "--bare", env=environment)
    run(*git, "--work-tree", ROOT, "add", "--all", cwd=ROOT, env=environment)
    run(*git, "--work-tree", ROOT, "commit", "--message", "The working tree", cwd=ROOT, env=environment)

    run(*PIP, "install", *OFFLINE, "--target", site, f"git+{repository.as_uri()}", env=environment)
    assert_holds_the_source(site)
    assert (site / "bin" / "gradops").exists()
