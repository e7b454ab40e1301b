"""The `sql` language on the workspace's own database."""


def test_results_are_a_table_in_which_null_is_plain_to_see(mcp):
    script = "SELECT NULL AS a, 'Zoë;' AS 名前, x'00ff' AS c UNION ALL SELECT 'NULL', 'x' || char(10), 1.5"
    mcp.code("sql", script).prints(
        "a      | 名前 | c\n-------+------+--------\nNULL   | Zoë; | x'00ff'\n'NULL' | x\\n  | 1.5\n(2 rows)\n"
    )


def test_tables_and_triggers_last_between_calls_and_python_sees_them(mcp):
    script = """
        CREATE TABLE t(n); CREATE TABLE log(n);
        CREATE TRIGGER twice AFTER INSERT ON t BEGIN INSERT INTO log VALUES (new.n); UPDATE log SET n = n * 2; END;
    """
    mcp.code("sql", script).prints("CREATE: done\n" * 3)
    mcp.code("sql", "\ufeffinsert into t values (21)\r\n-- done").prints("INSERT: 1 row\n")
    mcp.python("import sqlite3; print(*sqlite3.connect('workspace.db').execute('SELECT * FROM log'))").prints("(42,)\n")
    mcp.code("sql", ".mode column\n.tables\n.schema log").prints("t\nlog\nCREATE TABLE log(n);\n")
    mcp.call("eval_code", language="sql", code=".tables").has(stdout="", exit_code=0)


def test_an_error_names_its_statement_and_stops_the_script(mcp):
    result = mcp.code("sql", "CREATE TABLE t(n);\n\nSELECT * FROM nope;\nDROP TABLE t;").has(status="error")
    assert "statement 2 (line 3): no such table: nope\n  SELECT * FROM nope;" in result["stderr"]
    mcp.code("sql", "SELECT * FROM t").prints("n\n-\n(0 rows)\n")


def test_an_open_transaction_is_rolled_back_aloud(mcp):
    assert "rolled back" in mcp.code("sql", "BEGIN; CREATE TABLE t(n)")["stderr"]
    mcp.code("sql", ".tables").prints("")


def test_stdin_is_a_function(mcp):
    mcp.code("sql", "SELECT stdin() * 2 AS n", stdin="21\n").prints("n\n--\n42\n(1 row)\n")


def test_a_timeout_keeps_the_results_so_far(mcp):
    endless = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT 1e9) SELECT count(*) FROM c"
    assert "first" in mcp.code("sql", f"SELECT 'first'; {endless}", timeout_seconds=2).has(status="timeout")["stdout"]


def test_bad_scripts_and_a_damaged_database_get_an_error_without_a_traceback(mcp):
    mcp.code("sql", "-- nothing\n;").prints("")
    for script in ("SELECT 'open", "SELECT \0;", "SELECT ?", ".import a b"):
        assert mcp.code("sql", script).has(status="error")["stderr"].startswith("Error in statement 1")
    mcp.write("workspace.db", "junk" * 100)
    assert "not a database" in mcp.code("sql", "CREATE TABLE t(n)")["stderr"]
