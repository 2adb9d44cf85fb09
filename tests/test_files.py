import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gevrey_ood import make_task
from gevrey_ood.datafiles.formats import MAX_BYTES
from gevrey_ood.errors import UserError
from gevrey_ood.tasks import FileShift
from tests.helpers import SMALL, only_run, table

ROWS = [[1.25, -3.1, 0.4], [7.0, 0.003, 9.5], [2.5, 1200.75, -6.0]]
CSV = "1.25,-3.1,0.4\n7,3e-3,9.5\n2.5,1200.75,-6\n"
NAMED = "a,b,c\n" + CSV
GERMAN = NAMED.replace(",", ";").replace(".", ",")
JSONL = "".join(f'{{"input": "{a} {b}", "output": "{c}"}}\n' for a, b, c in ROWS)


def read(name, content, **hints):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return FileShift(path=name, **hints).table.rows.tolist()


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


SAVED = {
    "plain.csv": CSV,
    "header.csv": NAMED,
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.txt": NAMED.replace(",", "\t").encode("utf-16"),
    "latin.csv": ("größe,é,c\n" + CSV).encode("cp1252"),
    "crlf.CSV": NAMED.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r").rstrip(),
    "german.csv": GERMAN,
    "sep.csv": "sep=;\n" + GERMAN,
    "blank.csv": "\n" + NAMED.replace("\n", "\n\n,,\n"),
    "title.csv": "Run 3, chains\n\n" + NAMED,
    "padded title.csv": "My chains,,\n" + CSV,
    "comment.csv": "# made on 2024-01-02\n" + CSV,
    "spaces.csv": NAMED.replace(",", ", "),
    "trailing.csv": NAMED.replace("\n", ",\n"),
    "quoted.csv": pd.DataFrame(ROWS, columns=list("abc")).to_csv(index=False, quoting=1),
    "quoted commas.csv": pd.DataFrame(ROWS, columns=list("abc")).to_csv(index=False, decimal=","),
    "pandas.csv": pd.DataFrame(ROWS).to_csv(),
    "pandas named.csv": pd.DataFrame(ROWS, [7, 2, 5], list("abc")).to_csv(),
    "pandas no index.csv": pd.DataFrame(ROWS).to_csv(index=False),
    "pandas.tsv": pd.DataFrame(ROWS).to_csv(sep="\t"),
    "reordered.csv": pd.DataFrame(ROWS, columns=["x1", "x2", "Step1"]).iloc[:, ::-1].to_csv(),
    "array.npy": npy(np.asfortranarray(ROWS, dtype=">f8")),
    "authors.jsonl": JSONL,
    "windows.jsonl": JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(name):
    assert read(name, SAVED[name]) == ROWS


FAULTY = {
    "empty.csv": ("", "no rows"),
    "header.csv": ("a,b,c\n", "no rows"),
    "ragged.csv": (NAMED + "\n1,2\n", "line 6: 2 numbers"),
    "short first.csv": ("1.5,2\n" + CSV, "line 2: 3 numbers"),
    "hole.csv": (CSV + "1,,3\n", "line 4: value 2 is empty"),
    "nan.csv": ("nan,nan,nan\n" + CSV, "line 1: .*not finite"),
    "huge.csv": (CSV + "1,2,1e999\n", "line 4: .*not finite"),
    "typo first.csv": ("1.5,2.x,3\n" + CSV, "line 1"),
    "footer.csv": (CSV + "total,1,2\n", "line 4: .*'total'"),
    "thousands.tsv": ("1,250\t3,100\n7,000\t2,500\n", "line 1: .*shift.decimal"),
    "counting.csv": ("0,1.5,2\n1,2.5,3\n2,3.5,9\n", "shift.index"),
    "numbered.csv": ("1,2,3\n" + CSV, "shift.header"),
    "cut.jsonl": (JSONL[:-9], "line 3: not one whole"),
    "ragged.jsonl": (JSONL + '{"input": "1", "output": "2 3"}', "line 4: 1 inputs"),
    "nan.jsonl": (JSONL + '{"input": "1 NaN", "output": "2"}', "line 4: .*not finite"),
    "pickle.npy": (npy(np.array([[{}]], dtype=object)), "plain numbers"),
    "flat.npy": (npy(np.arange(3.0)), "shape"),
    "nan.npy": (npy([[1.0], [np.nan]]), "row 2"),
    "book.xlsx": (b"PK", "unknown format"),
}


@pytest.mark.parametrize("name", FAULTY)
def test_faults_name_the_file_the_line_and_the_cause(name):
    content, cause = FAULTY[name]
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        read(name, content)


def test_a_setting_settles_what_is_ambiguous():
    assert read("a.tsv", FAULTY["thousands.tsv"][0], decimal="comma")[0] == [1.25, 3.1]
    assert read("b.tsv", FAULTY["thousands.tsv"][0], decimal="point")[0] == [1250, 3100]
    assert read("c.csv", FAULTY["counting.csv"][0], index=True)[0] == [1.5, 2]
    assert read("d.csv", FAULTY["numbered.csv"][0], header=False)[0] == [1, 2, 3]


def test_a_file_past_the_limit_is_refused_unread():
    with Path("huge.csv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(UserError, match="limit"):
        FileShift(path="huge.csv").rows(None)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "npy", "jsonl"])
def test_an_exported_shift_scores_as_the_shift_itself(cli, run, suffix):
    export = ["export", f"path=my chains (1).{suffix}", "n=32", "task.n_demos=2", "beta=1.5"]
    cli(*export)
    assert "overwrite=true" in cli(*export, status=1).err
    evaluate = ["evaluate", f"run={run}", "shift=file", f"shift.path=my chains (1).{suffix}"]
    assert "give shift.lipschitz" in cli(*evaluate).out
    rows = table(run, shift_type="file")
    assert list(rows["mse"]) == list(table(run, shift_value=1.5)["mse"])
    assert rows[["w1_lower", "w1_upper", "w1_floor"]].notna().all(axis=None)
    assert rows["bound_repaired"].isna().all()
    cli(*evaluate, "shift.lipschitz=2", "eval.figures=true")
    assert table(run, shift_type="file")["bound_repaired"].notna().sum() == 2


def test_a_file_of_the_wrong_width_is_refused(cli, run):
    Path("my.csv").write_text(NAMED)
    error = cli("evaluate", f"run={run}", "shift=file", "shift.path=my.csv", status=1).err
    assert "my.csv, line 2: 3 numbers; task=cot needs 9" in error


def test_training_on_a_file_follows_its_content_and_outlives_it(cli):
    for name in ("a.csv", "b.npy"):
        cli("export", "task=mean_square", f"path=data/{name}", "n=200")
    train = ["train", *SMALL, "task=file", "task.n_steps=2"]
    cli(*train, "task.path=data/a.csv", "eval.figures=true")
    assert "Reusing" in cli(*train, "task.path=data/b.npy").out
    before = table(only_run())
    assert set(before.loc[before["shift_type"] == "none", "n"]) == {30}
    shutil.rmtree("data")
    cli("evaluate", f"run={only_run()}")
    assert table(only_run()).equals(before)


def test_repeated_prompts_stay_on_one_side_of_the_split():
    np.save("twice.npy", np.tile(np.random.default_rng(0).random((100, 3)), (2, 1)))
    task = make_task("file", path="twice.npy", n_steps=1)
    parts = [set(task.table.rows[rows, 0]) for rows in task.parts.values()]
    assert sum(map(len, parts)) == len(set.union(*parts)) == 100
