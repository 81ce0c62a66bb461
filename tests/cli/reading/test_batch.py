"""Batch files: their words, their nesting, and the forms that they are saved in."""

import gzip
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import primlet as pl
from primlet.cli.reading.batch import MAX_DEPTH, words_of
from primlet.cli.reading.jobs import read_jobs
from tests.support.saved_files import SAVED_FORMS

CLEAN = """# A heading
--reset --sdt=f32,bf16, \\
        f16 # and a remark --axis=9
--alg=SOFTMAX,\\
      LOGSOFTMAX
4x5_n"a&b*2:0#kept" 6x7nplain
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode() if isinstance(text, str) else text)


def commands(words):
    return [job.command.removeprefix("--softmax ") for job in read_jobs(["--softmax", *words.split()]).jobs]


def test_comments_go_and_continued_words_are_joined():
    write("list", CLEAN)
    assert words_of("list") == [
        ("--reset", "list:2"),
        ("--sdt=f32,bf16,f16", "list:2"),
        ("--alg=SOFTMAX,LOGSOFTMAX", "list:4"),
        ('4x5_n"a&b*2:0#kept"', "list:6"),
        ("6x7nplain", "list:6"),
    ]


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_every_saved_form_gives_the_clean_files_cases(form):
    write("clean", CLEAN)
    write("saved", SAVED_FORMS[form](CLEAN))
    assert len(commands("--batch=clean")) == 12
    assert commands("--batch=saved") == commands("--batch=clean")


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (CLEAN.encode() + CLEAN.encode("utf-16"), 7),
        (CLEAN.encode() + "# only a comment".encode("utf-16-le"), 7),
        (b"4x5\n--batch=a\0b\n", 2),
        (gzip.compress(CLEAN.encode(), mtime=0), 1),
    ],
    ids=["UTF-16 after UTF-8", "in a comment", "in a file's name", "gzip"],
)
def test_a_line_with_a_nul_is_refused(content, line):
    write("list", content)
    with pytest.raises(pl.InvalidArgumentError, match=f"^list:{line}: the line holds a NUL"):
        commands("--batch=list")


@pytest.mark.parametrize(
    ("last_line", "cause"),
    [
        ("--alg=SOFTMAX,LOGSO", "--alg: 'logso' is not one of"),
        ("--sdt=f32,", "has an empty item"),
        ("--sdt=f32, \\", "is it cut off"),
        ("--sdt", "needs its value"),
        ("--res", "did you mean --reset"),
        ("2x19x", "is not a shape"),
        ("--batch=sha", "no batch file 'sha'"),
        ("--attr-post-ops=add", "is not of the form add:DT"),
    ],
)
def test_a_cut_off_last_line_is_an_error_with_its_file_and_line(last_line, cause):
    write("outer", "--batch=inner")
    write("inner", CLEAN + last_line)
    with pytest.raises(pl.InvalidArgumentError, match=f"^inner:7: .*{cause}"):
        commands("--batch=outer")


def test_state_flows_into_a_file_and_out_of_it():
    write("inner", "2x3 --axis=0")
    assert commands("--sdt=f16 --batch=inner 4x5") == ["--sdt=f16 2x3", "--sdt=f16 --axis=0 4x5"]


def test_a_file_is_looked_for_as_given_then_beside_earlier_ones_then_in_inputs():
    write("lists/outer", "--batch=here --batch=beside --batch=stock")
    for folder, names in {".": "here", "lists": "here beside", "inputs/softmax": "here beside stock"}.items():
        for name in names.split():
            write(f"{folder}/{name}", f"1x2n{folder}")
    assert commands("--batch=lists/outer") == ["1x2n.", "1x2nlists", "1x2ninputs/softmax"]


def test_a_finished_files_folder_is_still_searched_but_the_nearest_wins():
    for folder in ("first", "second"):
        write(f"{folder}/list", "--batch=shapes")
        write(f"{folder}/shapes", f"1x2n{folder}")
    assert commands("--batch=first/list --batch=second/list --batch=shapes") == ["1x2nfirst", *["1x2nsecond"] * 2]


def test_a_cycle_is_refused_even_through_a_link():
    write("a", "2x3\n--batch=b")
    write("b", "\n\n--batch=link")
    Path("link").symlink_to("a")
    with pytest.raises(pl.InvalidArgumentError, match=r"^b:3: .*include each other: a > b > link"):
        commands("--batch=a")


def test_the_depth_is_limited():
    for level in range(MAX_DEPTH):
        write(f"level{level}", f"--batch=level{level + 1}")
    write(f"level{MAX_DEPTH}", "2x3")
    assert commands("--batch=level1") == ["2x3"]
    with pytest.raises(pl.InvalidArgumentError, match=f"nest at most {MAX_DEPTH} deep"):
        commands("--batch=level0")


def test_files_that_double_at_each_level_are_refused(monkeypatch):
    monkeypatch.setattr("primlet.cli.reading.batch.MAX_INCLUDES", 100)
    for level in range(30):
        write(f"level{level}", f"--batch=level{level + 1} " * 2)
    write("level30", "")
    with pytest.raises(pl.InvalidArgumentError, match="at most 100 batch files"):
        commands("--batch=level0")


@pytest.mark.parametrize("name", ["absent", ".", "", "a\0b", "x" * 5000], ids=lambda name: ascii(name[:8]))
def test_a_missing_file_is_refused_with_the_places_searched(name):
    with pytest.raises(pl.InvalidArgumentError, match=r"no batch file .* looked for in \., inputs/softmax"):
        commands(f"--batch={name}")


@given(st.lists(st.binary(max_size=4) | st.sampled_from([*CLEAN.encode().split(), b" ", b"\n", b"\xff\xfe"])))
def test_any_bytes_give_cases_or_our_error(pieces):
    write("list", b"".join(pieces))
    try:
        outcome = commands("--batch=list --reset 9x9")[-1]
    except pl.InvalidArgumentError as error:
        outcome = str(error)
    assert outcome == "9x9" or outcome.startswith("list:")
