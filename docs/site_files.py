"""A MkDocs hook that lays the site out as the repository is, so that a relative link works in both.

MkDocs refuses the repository's root as its `docs_dir`, and takes no file from outside that folder.
"""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PAGES = "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**/*.md", "benchmarks/**/*.md"
LINKED = "LICENSE", "docs/images/*", "examples/*.py", "benchmarks/**/*.py", "src/**/*.py"


def on_files(files: Files, *, config: MkDocsConfig) -> Files:
    themes_and_plugins = [file for file in files if file.src_dir != config.docs_dir]
    ours = [
        File(str(path.relative_to(ROOT)), str(ROOT), config.site_dir, config.use_directory_urls)
        for pattern in PAGES + LINKED
        for path in sorted(ROOT.glob(pattern))
    ]
    return Files(themes_and_plugins + ours)
