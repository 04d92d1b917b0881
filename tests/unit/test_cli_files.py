"""The reader: files as people have them, and files that must be refused."""

import codecs
import json
import os
import resource
import subprocess
import sys

import pytest
import yaml

from guard_defaults.api.errors import CannotRunError
from guard_defaults.cli.files import budget
from guard_defaults.cli.files.documents import DocumentReader
from tests.support.command import run, written
from tests.support.objects import ON, policy, service

CLEAN = """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: a
  labels: {released: "2024-01-02"}
data:
  released: "2024-01-02"
  text: "café 😀 \\\\ud83d"
"""
OBJECT = yaml.safe_load(CLEAN)
HEAD = "apiVersion: v1\nkind: ConfigMap\n"

SAME = {
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "a BOM": CLEAN.encode("utf-8-sig"),
    "PowerShell's UTF-16": codecs.BOM_UTF16_LE + CLEAN.replace("\n", "\r\n").encode("utf-16-le"),
    "empty documents and comments": f"# a\n---\n---\n{CLEAN}...\n--- # b\n\n".encode(),
    "a bare date": CLEAN.replace('"2024-01-02"', "2024-01-02").encode(),
    "an anchor and a merge": CLEAN.replace("labels:", "labels: &l")
    .replace('  released: "2024-01-02"\n', "  <<: *l\n")
    .encode(),
    "a List": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [OBJECT]}).encode(),
    "JSON with tabs and surrogate pairs": json.dumps(OBJECT, indent="\t").encode(),
    "JSON with a BOM": json.dumps(OBJECT).encode("utf-8-sig"),
    "JSON in UTF-16": json.dumps(OBJECT, ensure_ascii=False).encode("utf-16"),
    "JSON with surrogate pairs in UTF-16": json.dumps(OBJECT).encode("utf-16"),
}
FAULTY = {
    "a duplicate key": (f"{HEAD}data:\n  a: b\n  a: c\n", 5, 'duplicate key "a", first on line 4'),
    "a duplicate key in JSON": ('{"a": 1,\n"a": 2}', 2, 'duplicate key "a"'),
    "two objects with no ---": (HEAD * 2, 3, "is a --- missing?"),
    "a Helm value": (f"{HEAD}data: {{{{ .Values.data }}}}\n", 3, "unrendered Helm template"),
    "a Helm condition": (f"{{{{- if .Values.on }}}}\n{HEAD}", 1, "unrendered Helm template"),
    "a Helm include": (f'{HEAD}data:\n  {{{{- include "a" . }}}}\n', 4, "unrendered Helm"),
    "a Helm name": (f"{HEAD}a: {{{{ .Release.Name }}}}-b\n", 3, "unrendered Helm template"),
    "tabs": (f"{HEAD}data:\n\ta: b\n", 4, "indent with spaces"),
    "a fence": (f"```yaml\n{HEAD}```\n", 1, "Markdown fence"),
    "no-break spaces": (HEAD.replace(" ", "\xa0"), 1, "no-break spaces"),
    "no kind": (f"{HEAD}---\nreplicas: 1\n", 4, "kind: is required"),
    "a comment in JSON": ('// export\n{\n  "a": 1\n}', 1, '"// export {'),
    "a bare list": ("- a\n", 1, "kind: List"),
    "an alias of itself": (f"{HEAD}data: &a [*a]\n", 3, "*a names no anchor"),
    "infinity": (f"{HEAD}data: .inf\n", 3, "put it in quotes"),
    "Latin-1": (f"{HEAD}a: caf\xe9 b\n".encode("latin-1"), 3, "save it as UTF-8"),
}
UNBOUNDED = {
    "lists": ("[" * 100_000, "nest"),
    "JSON": ('{"a":' * 100_000, "nest"),
    "aliases in depth": (
        "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)),
        "nested over 100 deep",
    ),
    "aliases in width": (
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
        "this object has over 200,000 values",
    ),
    "a long string, often": (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 1000}]", "over 64 MiB"),
    "JSON in width": ('{"a":[' + "[]," * 2_000_000 + "[]]}", "over 2,000,000 values"),
    "a row of JSON objects": ("{}" * 50_001, "over 50,000 objects"),
    "a List": ("items: [" + "a," * 50_000 + "]", "over 50,000 objects"),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        file = tmp_path / "input.yaml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return [document.object for document in DocumentReader().read([str(file)])]

    return read


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_have_it_reads_like_a_clean_one(read, name):
    assert read(SAME[name]) == [OBJECT]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("gap", ["", "\n", "\ufeff"])
def test_json_objects_may_follow_each_other(read, gap, encoding):
    other = OBJECT | {"data": {"a": "\x7f\x85\u2028\uffff"}}
    text = json.dumps(OBJECT) + gap + json.dumps(other, ensure_ascii=False)
    assert read(text.encode(encoding)) == [OBJECT, other]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_joined_files_may_each_have_a_bom(read, encoding):
    assert read(f"---\n{CLEAN}".encode(encoding) * 2) == [OBJECT, OBJECT]


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_named_with_its_file_and_line(read, name):
    content, line, says = FAULTY[name]
    with pytest.raises(CannotRunError) as error:
        read(content)
    assert f"input.yaml:{line}: " in str(error.value)
    assert says in str(error.value)


def test_a_tag_that_is_no_text_is_a_fault_of_the_file(read):
    with pytest.raises(CannotRunError, match="a tag has % escapes"):
        read("a: !<%c0%80> b")


@pytest.mark.parametrize("name", UNBOUNDED)
def test_input_that_nests_or_expands_without_bound_is_refused(read, name):
    content, says = UNBOUNDED[name]
    with pytest.raises(CannotRunError, match=says):
        read(content)


@pytest.mark.parametrize(
    ("limit", "value", "says"),
    [("MAX_BYTES", 300, " MiB"), ("MAX_VALUES", 15, "15 values"), ("MAX_OBJECTS", 1, "1 objects")],
)
def test_a_limit_is_for_all_files_together(tmp_path, monkeypatch, limit, value, says):
    monkeypatch.setattr(budget, limit, value)
    for name in ("a.yaml", "b.yaml"):
        (tmp_path / name).write_text(CLEAN + "# " + "-" * 50)
    assert DocumentReader().read([str(tmp_path / "a.yaml")])
    with pytest.raises(CannotRunError, match=f"b.yaml.* the input is over .*{says}"):
        DocumentReader().read([str(tmp_path)])


def test_a_list_may_hold_more_than_one_object_may(read, monkeypatch):
    monkeypatch.setattr(budget, "MAX_OBJECT_VALUES", 15)
    items = [OBJECT] * 3
    assert read(json.dumps({"apiVersion": "v1", "items": items, "kind": "List"})) == items


def test_endless_findings_end_the_command():
    faulty = [policy(f"p{n}", **{f"z{k}": 1 for k in range(1000)}) for n in range(11)]
    code, out, err = run("validate", "-f", "-", stdin="".join(map(json.dumps, faulty)))
    assert (code, out) == (2, "")
    assert "over 10,000 findings, such as <stdin>:11: spec.z0: unknown field" in err


def in_shell(script, folder):
    """Run with 1 GiB of memory. In the script, `gd` is the command and p.yaml a sound policy."""
    written(folder / "p.yaml", policy(**ON))
    return subprocess.run(
        ["/bin/sh", "-c", f'gd() {{ "$0" -m guard_defaults "$@"; }}; {script}', sys.executable],
        cwd=folder,
        env=os.environ | {"PYTHONUNBUFFERED": ""},
        capture_output=True,
        text=True,
        timeout=120,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
    )


def test_many_small_values_are_refused_before_they_fill_the_memory(tmp_path):
    (tmp_path / "big.yaml").write_text("x: [" + "[]," * 7_000_000 + "]")
    ran = in_shell("gd validate -f big.yaml", tmp_path)
    assert ran.returncode == 2
    assert ran.stderr == "guard-defaults: big.yaml:1: this object has over 200,000 values\n"


@pytest.mark.parametrize(
    ("script", "says"),
    [
        ("gd validate -f p.yaml > /dev/full", "cannot write the output: No space left on device"),
        ("gd --help > /dev/full", "cannot write the output: No space left on device"),
        ("gd validate -f p.yaml >&-", "cannot write the output: it is closed"),
        ("gd validate -f - <&-", "cannot read standard input: it is closed"),
        ("gd validate -f - 0> /dev/null", "cannot read standard input: Bad file descriptor"),
        ("gd validate -f /dev/zero", "/dev/zero: the input is over 64 MiB; split it"),
        ("gd validate -f absent 2> /dev/full", None),
        ("gd validate -f absent 2>&-", None),
    ],
)
def test_a_stream_that_cannot_be_used_is_one_line_and_exit_2(tmp_path, script, says):
    ran = in_shell(script, tmp_path)
    assert (ran.returncode, ran.stdout) == (2, "")
    assert ran.stderr == (f"guard-defaults: {says}\n" if says else "")


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (os.mkfifo, "it is not a regular file"),
        (lambda path: path.symlink_to(path), "Too many levels of symbolic links"),
        (lambda path: path.symlink_to("gone"), "No such file or directory"),
    ],
)
def test_what_is_no_file_in_a_folder_is_one_line_and_exit_2(tmp_path, make, says):
    make(tmp_path / "a.yaml")
    line = f"guard-defaults: cannot read {tmp_path / 'a.yaml'}: {says}\n"
    assert run("validate", "-f", tmp_path) == (2, "", line)


def test_a_link_back_to_the_folder_is_not_followed(tmp_path):
    written(tmp_path / "p.yaml", policy(**ON))
    (tmp_path / "again").symlink_to(tmp_path)
    assert run("validate", "-R", "-f", tmp_path).out == "1 policy: 0 errors, 0 warnings\n"


NO_OBJECTS = {
    "kustomization.yaml": "resources: [p.yaml]\n",
    "kustomization.yml": "apiVersion: kustomize.config.k8s.io/v1beta1\nmetadata: {name: a}\n",
    "values-prod.yaml": "image: a\nimage: b\n",
    "values.test.yml": "metadata: {name: a}\nspec: {replicas: 2}\n",
    "Chart.yaml": "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
    "values.yaml": "kind: DaemonSet\nextra: [{apiVersion: v1, kind: Secret}]\n",
    "patch.yaml": "- {op: add, path: /spec/priority, value: 1}\n",
    "renovate.json": '{"extends": ["config:recommended"]}',
    "._p.yaml": "\0\5\26\7 GuardDefaults",
}
SOUND = yaml.safe_dump(policy("other", **ON))
FAULTY_OBJECTS = {
    "no kind": SOUND.replace("kind: GuardDefaults\n", ""),
    "no apiVersion": SOUND.partition("\n")[2],
    "neither": SOUND.split("\n", 2)[2],
    "cut short": SOUND.partition("\n")[0],
    "a stray ---": SOUND + "---\nmode: Enforce\n",
    "tabs": SOUND.replace("  ", "\t"),
    "no-break spaces": SOUND.replace(" ", "\xa0"),
    "a bare list": yaml.safe_dump([policy("other", **ON)]),
}


@pytest.mark.parametrize("name", NO_OBJECTS)
def test_a_file_that_is_no_object_is_passed_over_in_a_folder_unless_it_is_named(tmp_path, name):
    written(tmp_path / "p.yaml", policy(**ON))
    (tmp_path / name).write_text(NO_OBJECTS[name])
    assert run("validate", "-f", tmp_path) == (0, "1 policy: 0 errors, 0 warnings\n", "")
    assert run("validate", "-f", tmp_path, tmp_path / name).code == 1


@pytest.mark.parametrize("name", FAULTY_OBJECTS)
def test_a_faulty_object_in_a_folder_is_not_passed_over(tmp_path, name):
    written(tmp_path / "p.yaml", policy(**ON))
    (tmp_path / "other.yaml").write_text(FAULTY_OBJECTS[name])
    ran = run("validate", "-f", tmp_path)
    assert ran.code == 1
    assert ": error: " in ran.entry("other.yaml:")


def test_a_folder_gives_its_manifests_once_and_subfolders_only_if_asked(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "README.md").write_text("# Policies: {{ all }} of them")
    for name in ("a.yaml", "b.YML", "sub/c.yaml"):
        written(
            tmp_path / name, policy(name[-6:].lower().strip("/"), mode="Exempt", workloads=["a/b"])
        )
    assert run("validate", "-f", tmp_path, tmp_path / "a.yaml").out.startswith("2 policies: 0 e")
    assert run("validate", "-R", "-f", tmp_path).out.startswith("3 policies: 0 errors")


def test_a_missing_file_is_one_line_and_exit_2(tmp_path):
    code, out, err = run("validate", "-f", tmp_path / "no\x1b[2J.yaml")
    assert (code, out) == (2, "")
    assert err.endswith("no\\x1b[2J.yaml: No such file or directory\n")


def test_standard_input_serves_one_flag():
    code, _, err = run("preview", "-f", "-", "--policies", "-", stdin=[service()])
    assert code == 2
    assert "only once" in err
