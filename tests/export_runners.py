"""Runs exported models in the real programs. Each runner returns one list of values an output."""

import ctypes
import datetime as dt
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from glob import glob
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape, quoteattr
from zipfile import ZipFile

import duckdb
import numpy as np
import pandas as pd
import pytest
import sympy

from mars import export
from mars.export.plan import Plan
from mars.export.sympy_functions import Label

SQL_TYPES = {
    bool: "BOOLEAN",
    int: "INTEGER",
    float: "DOUBLE PRECISION",
    str: "TEXT",
    dt.date: "DATE",
    dt.datetime: "TIMESTAMP",
    dt.time: "TIME",
    dt.timedelta: "INTERVAL",
}
EPOCH = dt.datetime(1970, 1, 1)


def program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *folders]))
    return found or pytest.skip(f"{name} is not installed")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, **options)
    assert done.returncode == 0, done.stderr + done.stdout[-2000:]
    return done.stdout


def as_list(exported):
    return exported if isinstance(exported, list) else [exported]


def seconds(value):
    if isinstance(value, dt.time):
        value = dt.datetime.combine(EPOCH, value)
    if type(value) is dt.date:
        value = dt.datetime.combine(value, dt.time())
    if isinstance(value, dt.datetime):
        value -= EPOCH
    return value.total_seconds() if isinstance(value, dt.timedelta) else value


def sql_script(model, table, dialect, output, limits=None):
    """Return statements that make the table, and the query."""

    def literal(value):
        if isinstance(value, dt.timedelta):
            value = seconds(value) if dialect == "sqlite" else f"{seconds(value)} seconds"
        if isinstance(value, str | dt.date | dt.time):
            return "'" + str(value).replace("'", "''") + "'"
        return "NULL" if value is None else f"{value:.17e}" if type(value) is float else str(value)

    columns = ", ".join(
        '"' + name.replace('"', '""') + '" ' + SQL_TYPES[type(values[0])]
        for name, values in table.items()
    )
    rows = (
        ", ".join(map(literal, (i, *row)))
        for i, row in enumerate(zip(*table.values(), strict=True))
    )
    setup = (
        f"CREATE TEMP TABLE t (i INTEGER, {columns}); INSERT INTO t VALUES ({'), ('.join(rows)});"
    )
    expressions = as_list(export.to_sql(model, dialect, output, limits=limits))
    named = ", ".join(f"{code} AS y{k}" for k, code in enumerate(expressions))
    return setup, f"SELECT {named} FROM t ORDER BY i"


def in_sqlite(model, table, output, limits=None):
    setup, query = sql_script(model, table, "sqlite", output, limits)
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(setup)
        return list(zip(*database.execute(query), strict=True))


def in_duckdb(model, table, output, limits=None):
    setup, query = sql_script(model, table, "duckdb", output, limits)
    with duckdb.connect(config={"threads": 1}) as database:
        return list(zip(*database.execute(setup).execute(query).fetchall(), strict=True))


@contextmanager
def postgres_server():
    """Start a throwaway server that listens only on a socket in a private folder."""
    binaries = Path(program("initdb", *sorted(glob("/usr/lib/postgresql/*/bin")))).resolve().parent
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "env": {"PATH": os.environ["PATH"], "PGCLIENTENCODING": "UTF8"}}
        if os.name == "posix" and os.geteuid() == 0:  # the server refuses to run as root
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        run(
            binaries / "initdb", "-N", "-Atrust", "-Umars", "-EUTF8", "--no-locale", "db", **options
        )
        settings = f"-k {folder} -c listen_addresses='' -c fsync=off -c jit=off"
        run(binaries / "pg_ctl", "start", "-w", "-Ddb", "-llog", "-o", settings, **options)

        def in_postgres(model, table, output, limits=None):
            setup, query = sql_script(model, table, "postgresql", output, limits)
            client = binaries / "psql", "-XqAt", "-h", folder, "-Umars", "-vON_ERROR_STOP=1"
            script = f"{setup} SELECT json_agg(r) FROM ({query}) r;"
            rows = json.loads(run(*client, "postgres", input=script, **options))
            return list(zip(*(row.values() for row in rows), strict=True))

        try:
            yield in_postgres
        finally:
            run(binaries / "pg_ctl", "stop", "-w", "-Ddb", "-mimmediate", **options)


def in_python(model, table, output, limits=None, convert=pd.DataFrame):
    scope = {}
    exec(export.to_python(model, output, limits=limits), scope)
    X = convert({name: table[name] for name in model.schema.given.names})
    values = scope["predict"](X, table["offset"]) if model.has_offset else scope["predict"](X)
    return values.reshape(len(values), -1).T.tolist()


def in_c(model, table, output, limits=None):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m.c").write_text(export.to_c(model, output=output, limits=limits))
        strict = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"
        run(program("cc"), *strict, "-shared", "-fPIC", "m.c", "-o", "m.so", "-lm", cwd=folder)
        library = ctypes.CDLL(str(Path(folder, "m.so")))
    library.predict_level.restype = ctypes.c_double
    library.predict.restype = ctypes.c_int if output == "class" else ctypes.c_double
    names = (ctypes.c_char_p * len(model.schema.given.names)).in_dll(library, "predict_columns")
    outputs = len(Plan(model, output, limits).results)

    def number(j, value):
        if isinstance(value, str):
            return library.predict_level(j, value.encode())
        return np.nan if value is None else seconds(value)

    def predict(i):
        x = [number(j, table[name.decode()][i]) for j, name in enumerate(names)]
        offset = [ctypes.c_double(table["offset"][i])] if model.has_offset else []
        out = (ctypes.c_double * outputs)()
        value = library.predict((ctypes.c_double * len(x))(*x), *offset, *[out] * (outputs > 1))
        return list(out) if outputs > 1 else [model.classes[value] if output == "class" else value]

    return list(zip(*map(predict, range(len(table[names[0].decode()]))), strict=True))


def in_sympy(model, table, output, limits=None):
    arrays = []
    for values in table.values():
        numbers = [np.nan if value is None else seconds(value) for value in values]
        arrays.append(np.array(numbers, object if isinstance(values[0], str) else float))
    symbols = list(map(sympy.Symbol, table))
    expressions = as_list(export.to_sympy(model, output, limits=limits))
    function = sympy.lambdify(symbols, expressions, "numpy", cse=True, docstring_limit=0)
    with np.errstate(all="ignore"):
        return list(zip(*map(function, *arrays, strict=True), strict=True))


def sympy_value(value):
    return (
        sympy.nan if value is None else Label(value) if isinstance(value, str) else seconds(value)
    )


def in_libreoffice(jobs):
    """Calculate `{key: (table, formulas)}` in one start of the program, a workbook each.

    A table's first row goes to row 2. The formulas go after it, and are filled down as shared ones.
    """
    office = program("soffice")
    with tempfile.TemporaryDirectory() as folder:
        for number, job in enumerate(jobs.values()):
            write_workbook(Path(folder, f"{number}.xlsx"), *job)
        profile = f"-env:UserInstallation={Path(folder, 'profile').as_uri()}"
        books = [f"{number}.xlsx" for number in range(len(jobs))]
        run(office, profile, "--headless", "--convert-to", "fods", *books, cwd=folder)
        return {key: read_formulas(Path(folder, f"{n}.fods")) for n, key in enumerate(jobs)}


def letters(index):
    return (letters(index // 26 - 1) if index >= 26 else "") + chr(65 + index % 26)


def workbook_cell(place, value):
    if isinstance(value, str):
        text = f'<is><t xml:space="preserve">{escape(value)}</t></is>'
        return f'<c r="{place}" t="inlineStr">{text}</c>'
    if isinstance(value, bool):
        return f'<c r="{place}" t="b"><v>{value:d}</v></c>'
    if isinstance(value, dt.date | dt.time | dt.timedelta):
        value = seconds(value) / 86400 + 25569 * isinstance(value, dt.date)
    return "" if value is None else f'<c r="{place}"><v>{value!r}</v></c>'


def write_workbook(path, table, formulas):
    rows, body = list(zip(*table.values(), strict=True)), ""
    for r, row in enumerate(rows, 2):
        cells = [workbook_cell(f"{letters(j)}{r}", value) for j, value in enumerate(row)]
        for k, formula in enumerate(formulas):
            c = letters(len(row) + k)
            span = f' ref="{c}2:{c}{len(rows) + 1}"' * (r == 2)
            text = escape(formula.removeprefix("=")) * (r == 2)
            cells.append(f'<c r="{c}{r}"><f t="shared" si="{k}"{span}>{text}</f></c>')
        body += f'<row r="{r}">{"".join(cells)}</row>'
    site = "http://schemas.openxmlformats.org"
    main, links = f"{site}/spreadsheetml/2006/main", f"{site}/officeDocument/2006/relationships"

    def relationship(kind, target):
        link = f'<Relationship Id="r1" Type="{links}/{kind}" Target={quoteattr(target)}/>'
        return f'<Relationships xmlns="{site}/package/2006/relationships">{link}</Relationships>'

    media = "application/vnd.openxmlformats"
    parts = {
        "[Content_Types].xml": f'<Types xmlns="{site}/package/2006/content-types">'
        f'<Default Extension="rels" ContentType="{media}-package.relationships+xml"/>'
        '<Override PartName="/xl/workbook.xml" '
        f'ContentType="{media}-officedocument.spreadsheetml.sheet.main+xml"/></Types>',
        "_rels/.rels": relationship("officeDocument", "xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": relationship("worksheet", "sheet.xml"),
        "xl/workbook.xml": f'<workbook xmlns="{main}" xmlns:r="{links}"><sheets>'
        '<sheet name="s" sheetId="1" r:id="r1"/></sheets></workbook>',
        "xl/sheet.xml": f'<worksheet xmlns="{main}"><sheetData>{body}</sheetData></worksheet>',
    }
    with ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, f'<?xml version="1.0" encoding="UTF-8"?>{text}')


def read_formulas(path):
    def values(cell):
        found = {key.rpartition("}")[2]: text for key, text in cell.items()}
        value = float(found["value"]) if "value" in found else found.get("string-value")
        computed = "formula" in found and found["formula"] not in ("of:=TRUE()", "of:=FALSE()")
        count = int(found.get("number-columns-repeated", 1)) * computed
        return [None if found.get("value-type") == "error" else value] * count

    rows = [
        [value for cell in row for value in values(cell)]
        for row in ElementTree.parse(path).iterfind(".//{*}table-row")
    ]
    return list(zip(*filter(None, rows), strict=True))
