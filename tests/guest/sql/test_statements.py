"""Cutting a script into statements, as a pure function."""

import sqlite3

from hypothesis import given
from hypothesis import strategies as st

from jaild.guest.runners.sql.postgres_statements import split_postgres
from jaild.guest.runners.sql.statements import split_sqlite

COMMON = ["SELECT 'a;''b';", 'SELECT 1 AS "x;y";', "SELECT /* ; ' */ 1 -- ; '\n;", "BEGIN;", "SELECT '\\';", "END;"]
SQLITE = [
    "SELECT [a;b], `c;d` FROM t;",
    "CREATE TRIGGER t AFTER INSERT ON u BEGIN SELECT CASE 1 WHEN 1 THEN 2 END; DELETE FROM v; END;",
]
POSTGRES = [
    "SELECT E'\\';', e'a'';';",
    "SELECT /* /* ; */ ; */ a$b$c, $1;",
    "DO $$ BEGIN PERFORM ';'; END $$;",
    "SELECT $a$ $$ ; $b$ $a$;",
    "CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2);",
    "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; SELECT 2; END;",
]
GAPS = st.sampled_from(["", " ", "\r\n", ";;", "-- it's;\n", "/* ; */\n\n"])


def sqlite(script):
    return split_sqlite(script, sqlite3.complete_statement)


def check(split, parts):
    script, expected = "", []
    for statement, gap in parts:
        expected.append((statement, script.count("\n") + 1))
        script += statement + gap
    assert [(statement.text, statement.line) for statement in split(script)] == expected


@given(st.lists(st.tuples(st.sampled_from(COMMON + SQLITE), GAPS)))
def test_sqlite_statements_come_back_whole_with_their_lines(parts):
    check(sqlite, parts)


@given(st.lists(st.tuples(st.sampled_from(COMMON + POSTGRES), GAPS)))
def test_postgres_statements_come_back_whole_with_their_lines(parts):
    check(split_postgres, parts)


@given(st.text("';\"$-/*\\\n\0.()[e "))
def test_any_text_splits_into_pieces_of_itself(script):
    for split in (sqlite, split_postgres):
        assert all(statement.text and statement.text in script for statement in split(script))
        assert next(iter(split(f"SELECT 1;{script}"))).text.startswith("SELECT 1")
