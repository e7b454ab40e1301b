"""The index's tables."""

# MIGRATIONS[n] takes format n to n + 1. Entries are only ever appended.
MIGRATIONS = (
    """
    CREATE TABLE workspaces (
        id INTEGER PRIMARY KEY AUTOINCREMENT,  -- names its files on the host, and is never used twice
        tenant TEXT NOT NULL,
        user TEXT NOT NULL,
        uid INTEGER NOT NULL UNIQUE,
        created REAL NOT NULL,
        UNIQUE (tenant, user)
    );
    CREATE TABLE used_uids (uid INTEGER PRIMARY KEY);  -- outlives the workspace, so that no uid has a second owner
    CREATE TABLE disabled (tenant TEXT NOT NULL, user TEXT NOT NULL, PRIMARY KEY (tenant, user));
    CREATE TABLE tokens (
        id TEXT PRIMARY KEY,
        sha256 BLOB NOT NULL UNIQUE,
        tenant TEXT NOT NULL,
        user TEXT,  -- NULL: any user
        created REAL NOT NULL,
        expires REAL
    );
    CREATE TABLE discarded (id INTEGER PRIMARY KEY);  -- no longer, or not yet, a workspace: its files are to go
    """,
    """
    ALTER TABLE workspaces RENAME TO unnamed;
    CREATE TABLE workspaces (
        id INTEGER PRIMARY KEY AUTOINCREMENT,  -- names its saved output and logs; images draw on the same sequence
        tenant TEXT NOT NULL,
        user TEXT NOT NULL,
        uid INTEGER NOT NULL UNIQUE,
        created REAL NOT NULL,
        name TEXT NOT NULL,
        image INTEGER NOT NULL UNIQUE,  -- a rollback changes this, and so takes one transaction
        UNIQUE (tenant, user, name)
    );
    INSERT INTO workspaces SELECT id, tenant, user, uid, created, 'main', id FROM unnamed;
    DELETE FROM sqlite_sequence WHERE name = 'workspaces';
    INSERT INTO sqlite_sequence SELECT 'workspaces', coalesce(max(seq), 0) FROM sqlite_sequence;
    DROP TABLE unnamed;
    CREATE TABLE snapshots (
        image INTEGER PRIMARY KEY,
        tenant TEXT NOT NULL,
        user TEXT NOT NULL,
        name TEXT NOT NULL,
        created REAL NOT NULL,
        workspace TEXT NOT NULL,  -- the name of the one that it was taken of
        UNIQUE (tenant, user, name)
    );
    CREATE TABLE discarded_output (id INTEGER PRIMARY KEY);  -- of workspaces; `discarded` now lists only images
    INSERT INTO discarded_output SELECT id FROM discarded;
    """,
    """
    ALTER TABLE workspaces ADD COLUMN sandbox TEXT;  -- a sandbox's terms, as JSON
    CREATE INDEX sandboxes ON workspaces (name) WHERE sandbox IS NOT NULL;
    """,
)
FORMAT = len(MIGRATIONS)
