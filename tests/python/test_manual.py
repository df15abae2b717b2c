"""The manual's commands and examples work, and its links lead somewhere."""

import re
from pathlib import Path

import nibabel
import numpy as np
import pytest
from driver import ROOT
from manual import NOT_RUN, PAGES, blocks, follow, is_in_the_repository, steps
from organs import organs

ELSEWHERE = {
    "README.md": "pytorch/test_tutorial.py",
    "CONTRIBUTING.md": "pytorch/test_tutorial.py",
    "docs/getting-started/quickstart.md": "pytorch/test_tutorial.py",
    "docs/guides/compile.md": "pytorch/test_tutorial.py",
    "docs/guides/splitting.md": "pytorch/test_tutorial.py",
    "docs/guides/predict.md": "pytorch/test_tutorial.py",
    "docs/guides/memory-limits.md": "pytorch/test_tutorial.py",
    "docs/guides/from-torch.md": "pytorch/test_tutorial.py",
    "docs/guides/monai.md": "guides/test_guides.py",
    "docs/guides/lightning.md": "guides/test_guides.py",
    "docs/guides/slurm.md": "guides/test_guides.py",
    "docs/guides/nnunet.md": "nnunet/test_guide.py",
    "docs/reference/command-line.md": "test_examples.py",
    "docs/guides/brain-mri.md": "test_examples.py",
    "docs/guides/extending.md": "test_extension.py",
    "docs/getting-started/install.md": "python/test_installing.py",
    "docs/reference/library.md": "python/test_installing.py",
}
# These speak of the reader's own experiment, which the first trains.
OF_A_NETWORK = [
    "docs/reference/checkpoints.md",
    "docs/reference/results.md",
    "docs/reference/training.md",
]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if steps(page) and page not in [*ELSEWHERE, *OF_A_NETWORK]]
)
def test_a_page_runs(page):
    follow(page)


def test_the_python_guide_runs_on_two_ranks():
    first, second = re.findall(r"\{'loss.*?\}", follow("docs/reference/python.md", ranks=2))
    assert first == second


def test_the_pages_about_an_experiment_run():
    Path("net.prototext").write_text(organs(epochs=1))
    scan = np.random.default_rng(0).normal(size=(8, 8, 8)).astype(np.float32)
    for folder in ("scans", "masks"):
        Path(folder).mkdir()
    nibabel.Nifti1Image(scan, np.eye(4)).to_filename("scans/a.nii.gz")
    for page in OF_A_NETWORK:
        follow(page)
    assert nibabel.load("masks/a.nii.gz").shape == scan.shape


def test_no_block_is_forgotten():
    for page, test in ELSEWHERE.items():
        assert f'"{page}"' in (ROOT / "tests" / test).read_text()
    every = [block for page in PAGES for block in blocks(page)]
    for start in NOT_RUN:
        assert any(text.startswith(start) for _, _, text in every)
    shown = {title: text for _, title, text in every if is_in_the_repository(title)}
    assert shown
    for title, text in shown.items():
        source = (ROOT / title).read_text()
        assert text == source if title.startswith("examples/") else text in source


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_work_on_a_git_host_and_each_page_is_listed():
    links = [
        (page, ((ROOT / page).parent / file if file else ROOT / page), anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", (ROOT / page).read_text())
    ]
    broken = [
        (page, target.name, anchor)
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []
    listed = {target for page, target, _ in links if page == "README.md"}
    assert {ROOT / page for page in PAGES[1:]} <= listed
    navigation = re.findall(r"\S+\.md$", (ROOT / "mkdocs.yml").read_text(), re.MULTILINE)
    assert sorted(navigation) == sorted(p.removeprefix("docs/") for p in [*PAGES, "CHANGELOG.md"])
