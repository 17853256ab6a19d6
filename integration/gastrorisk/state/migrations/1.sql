-- Format 1. A released migration never changes: add a file, and raise SCHEMA_VERSION.

-- Key-value metadata; see `MetadataKey`.
CREATE TABLE memory (name TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;

-- Each assessment as last computed from the source.
CREATE TABLE assessments (
    key TEXT PRIMARY KEY,
    model TEXT NOT NULL,
    patient TEXT,
    date TEXT,
    risk TEXT,
    not_scored TEXT,
    inputs TEXT NOT NULL,
    body BLOB NOT NULL,
    planned TEXT,                           -- the write that the destination still needs
    previewed INTEGER NOT NULL DEFAULT 0,   -- 1 if the approver was shown that write
    notice TEXT,                            -- why it needs manual review
    edited TEXT                             -- its externally modified resources
);
CREATE INDEX by_patient ON assessments (patient);
CREATE INDEX by_date ON assessments (date);
CREATE INDEX by_risk ON assessments (risk, date, model);
CREATE INDEX unscored ON assessments (date) WHERE not_scored IS NOT NULL;
CREATE INDEX unsettled ON assessments (planned) WHERE planned IS NOT NULL;
CREATE INDEX noticed ON assessments (date) WHERE notice IS NOT NULL;
CREATE INDEX touched ON assessments (date) WHERE edited IS NOT NULL;

CREATE TABLE basis (
    reference TEXT NOT NULL,
    key TEXT NOT NULL REFERENCES assessments ON DELETE CASCADE,
    PRIMARY KEY (key, reference)
) WITHOUT ROWID;
CREATE INDEX by_reference ON basis (reference);

-- The cache of the destination: each resource as last read or written.
CREATE TABLE standing (key TEXT NOT NULL, kind TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (key, kind));

-- The previous version of each overwritten RiskAssessment, for `retract`.
CREATE TABLE replaced (checksum TEXT PRIMARY KEY, body BLOB NOT NULL);

-- The tables below are derived from the audit log.
CREATE TABLE runs (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, value BLOB NOT NULL);

CREATE TABLE writes (
    number INTEGER PRIMARY KEY,
    run TEXT NOT NULL,
    time TEXT NOT NULL,
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    action TEXT NOT NULL,
    checksum TEXT NOT NULL,
    replaces TEXT,
    inputs TEXT,
    retracts TEXT,
    result TEXT
);
CREATE INDEX by_key ON writes (key);
CREATE INDEX by_run ON writes (run);
CREATE INDEX unanswered ON writes (key) WHERE result IS NULL OR result = 'again';

CREATE TABLE retractions (run TEXT PRIMARY KEY, retraction TEXT NOT NULL);
