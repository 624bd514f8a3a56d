//! The journal's tables, and every statement on them.

use drover_agent::{Delta, Saved};
use drover_chat::Caller;
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Params, Result, Row, params};
use serde::de::DeserializeOwned;

use crate::live::Numbered;
use crate::run::{Run, RunId};

pub(super) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS runs (
        place INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, caller TEXT NOT NULL, chain TEXT NOT NULL,
        is_brief INTEGER NOT NULL, ended_ms INTEGER,
        -- Its rows and copies of files; and its chain's work folder, which counts for the chain's latest run.
        bytes INTEGER NOT NULL DEFAULT 0, chain_bytes INTEGER NOT NULL DEFAULT 0,
        -- Services that died under it: since it last got further, and in all.
        fruitless INTEGER NOT NULL DEFAULT 0, deaths INTEGER NOT NULL DEFAULT 0,
        summary TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS runs_by_caller ON runs (caller, place);
    CREATE INDEX IF NOT EXISTS runs_by_chain ON runs (chain);
    CREATE INDEX IF NOT EXISTS runs_by_end ON runs (ended_ms);
    -- Each is JSON. A run has a `context` for its API. Until it ends, a background run also has its `request`, a
    -- `checkpoint` and any number of `deltas`.
    CREATE TABLE IF NOT EXISTS parts (
        run TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE, kind TEXT NOT NULL, data TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS parts_by_run ON parts (run, kind);
    -- A list of events, the last of which has the number `last`.
    CREATE TABLE IF NOT EXISTS events (
        run TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE, last INTEGER NOT NULL, data TEXT NOT NULL);
    CREATE UNIQUE INDEX IF NOT EXISTS events_by_run ON events (run, last);
    CREATE TABLE IF NOT EXISTS calls (run TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE, id TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS calls_by_id ON calls (id);
    CREATE INDEX IF NOT EXISTS calls_by_run ON calls (run);
";

pub(crate) const CONTEXT: &str = "context";
pub(crate) const REQUEST: &str = "request";
pub(crate) const CHECKPOINT: &str = "checkpoint";
pub(crate) const DELTAS: &str = "deltas";

/// An ended run that is older than `?1`, or than `?2` if it is brief.
const EXPIRED: &str = "coalesce(ended_ms <= iif(is_brief, ?2, ?1), false)";

/// The latest ends of runs that have expired: of ordinary ones, and of brief ones.
pub(crate) type Expiry = (i64, i64);

pub(crate) fn create(db: &Connection, run: &Run) -> Result<()> {
    let sql = "INSERT INTO runs (id, caller, chain, is_brief, summary) VALUES (?, ?, ?, ?, ?)";
    execute(db, sql, params![run.id.digits(), run.caller.0, run.chain.digits(), run.is_brief, json(run)])
}

pub(crate) fn add_part(db: &Connection, id: &RunId, kind: &str, data: &str) -> Result<()> {
    execute(db, "INSERT INTO parts VALUES (?, ?, ?)", params![id.digits(), kind, data])
}

pub(crate) fn add_checkpoint(db: &Connection, id: &RunId, state: &str) -> Result<()> {
    execute(db, "DELETE FROM parts WHERE run = ? AND kind IN (?, ?)", [id.digits(), CHECKPOINT, DELTAS])?;
    add_part(db, id, CHECKPOINT, state)
}

pub(crate) fn add_events(db: &Connection, id: &RunId, last: u64, data: &str) -> Result<()> {
    execute(db, "INSERT INTO events VALUES (?, ?, ?)", params![id.digits(), last as i64, data])
}

pub(crate) fn add_call(db: &Connection, id: &RunId, call_id: &str) -> Result<()> {
    execute(db, "INSERT INTO calls VALUES (?, ?)", [id.digits(), call_id])
}

pub(crate) fn end(db: &Connection, run: &Run, bytes: u64, chain_bytes: u64) -> Result<()> {
    let id = run.id.digits();
    execute(db, "DELETE FROM parts WHERE run = ? AND kind != ?", [id, CONTEXT])?;
    execute(db, "UPDATE runs SET chain_bytes = 0 WHERE chain = ? AND chain_bytes > 0", [run.chain.digits()])?;
    let sql = "UPDATE runs SET ended_ms = ?, bytes = ?, chain_bytes = ?, summary = ? WHERE id = ?";
    execute(
        db,
        sql,
        params![run.ended_ms.map(|it| it as i64), bytes as i64, chain_bytes as i64, json(run), id],
    )
}

/// Counted in advance, and taken back by [`survived`] if the service stops in good order.
pub(crate) fn count_death(db: &Connection, id: &RunId) -> Result<()> {
    execute(db, "UPDATE runs SET fruitless = fruitless + 1, deaths = deaths + 1 WHERE id = ?", [id.digits()])
}

pub(crate) fn survived(db: &Connection, id: &RunId) -> Result<()> {
    execute(db, "UPDATE runs SET fruitless = 0, deaths = max(deaths - 1, 0) WHERE id = ?", [id.digits()])
}

pub(crate) fn got_further(db: &Connection, id: &RunId) -> Result<()> {
    execute(db, "UPDATE runs SET fruitless = 0 WHERE id = ?", [id.digits()])
}

pub(crate) fn run(db: &Connection, caller: &Caller, id: &RunId, expiry: Expiry) -> Result<Option<Run>> {
    let sql = format!("SELECT summary FROM runs WHERE NOT {EXPIRED} AND caller = ?3 AND id = ?4");
    db.query_row(&sql, params![expiry.0, expiry.1, caller.0, id.digits()], parse).optional()
}

/// The newest first, from the one before `after`.
pub(crate) fn list(
    db: &Connection,
    caller: &Caller,
    after: Option<&RunId>,
    most: u32,
    expiry: Expiry,
) -> Result<Vec<Run>> {
    let sql = format!(
        "SELECT summary FROM runs WHERE NOT {EXPIRED} AND caller = ?3
         AND place < coalesce((SELECT place FROM runs WHERE id = ?4), 1 << 62) ORDER BY place DESC LIMIT ?5"
    );
    all(db, &sql, params![expiry.0, expiry.1, caller.0, after.map(RunId::digits), most], parse)
}

pub(crate) fn run_of_call(db: &Connection, caller: &Caller, call_id: &str) -> Result<Option<Run>> {
    let sql = "SELECT summary FROM calls JOIN runs ON runs.id = run WHERE calls.id = ? AND caller = ? ORDER BY place DESC";
    db.query_row(sql, [call_id, &caller.0], parse).optional()
}

/// With the services that died under each: since it last got further, and in all. The least suspect come first.
pub(crate) fn unfinished(db: &Connection) -> Result<Vec<(Run, u32, u32)>> {
    let sql = "SELECT summary, fruitless, deaths FROM runs WHERE ended_ms IS NULL ORDER BY fruitless, place";
    all(db, sql, [], |row| Ok((parse(row)?, row.get(1)?, row.get(2)?)))
}

pub(crate) fn part(db: &Connection, id: &RunId, kind: &str) -> Result<Option<String>> {
    db.query_row("SELECT data FROM parts WHERE run = ? AND kind = ?", [id.digits(), kind], |row| row.get(0))
        .optional()
}

pub(crate) fn saved(db: &Connection, id: &RunId) -> Result<Option<Saved>> {
    let sql = "SELECT data FROM parts WHERE run = ? AND kind = ? ORDER BY rowid";
    let deltas = all(db, sql, [id.digits(), DELTAS], parse::<Vec<Delta>>)?.concat();
    Ok(part(db, id, CHECKPOINT)?.map(|state| Saved { state, deltas }))
}

/// From the number `first` on, out of at most so many `rows`.
pub(crate) fn events(db: &Connection, id: &RunId, first: u64, rows: usize) -> Result<Vec<Numbered>> {
    let sql = "SELECT data FROM events WHERE run = ? AND last >= ? ORDER BY last LIMIT ?";
    let lists = all(db, sql, params![id.digits(), first as i64, rows as i64], parse::<Vec<Numbered>>)?;
    Ok(lists.into_iter().flatten().filter(|event| event.number >= first).collect())
}

/// What a run that has not ended takes so far.
pub(crate) fn bytes(db: &Connection, id: &RunId) -> Result<u64> {
    let sql = "SELECT (SELECT total(octet_length(data)) FROM events WHERE run = ?1)
                    + (SELECT total(octet_length(data)) FROM parts WHERE run = ?1 AND kind = ?2)";
    db.query_row(sql, [id.digits(), CONTEXT], |row| row.get::<_, f64>(0)).map(|bytes| bytes as u64)
}

pub(crate) fn expired(db: &Connection, expiry: Expiry, most: u32) -> Result<Vec<Run>> {
    all(
        db,
        &format!("SELECT summary FROM runs WHERE {EXPIRED} LIMIT ?3"),
        params![expiry.0, expiry.1, most],
        parse,
    )
}

/// Of the runs that have ended.
pub(crate) fn total_bytes(db: &Connection) -> Result<u64> {
    let sql = "SELECT total(bytes + chain_bytes) FROM runs";
    db.query_row(sql, [], |row| row.get::<_, f64>(0)).map(|bytes| bytes as u64)
}

/// The oldest ended runs of the key that stores the most, each with its size.
pub(crate) fn oldest(db: &Connection, most: u32) -> Result<Vec<(Run, u64)>> {
    let sql = "SELECT summary, bytes + chain_bytes FROM runs WHERE ended_ms IS NOT NULL AND caller =
               (SELECT caller FROM runs GROUP BY caller ORDER BY total(bytes + chain_bytes) DESC) ORDER BY place LIMIT ?";
    all(db, sql, [most], |row| Ok((parse(row)?, row.get::<_, i64>(1)? as u64)))
}

/// Another run of its chain takes over the size of their work folder.
pub(crate) fn delete(db: &Connection, run: &Run) -> Result<()> {
    let sql = "UPDATE runs SET chain_bytes = chain_bytes + coalesce((SELECT chain_bytes FROM runs WHERE id = ?1), 0)
               WHERE place = (SELECT max(place) FROM runs WHERE chain = ?2 AND id != ?1)";
    execute(db, sql, [run.id.digits(), run.chain.digits()])?;
    execute(db, "DELETE FROM runs WHERE id = ?", [run.id.digits()])
}

/// Gives freed pages back, and empties the log, which still holds what was deleted.
pub(crate) fn tidy(db: &Connection) -> Result<()> {
    all(db, "PRAGMA incremental_vacuum", [], |_| Ok(()))?;
    all(db, "PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(())).map(drop)
}

/// Whether a run or a chain has these digits.
pub(crate) fn is_known(db: &Connection, digits: &str) -> Result<bool> {
    db.prepare_cached("SELECT 1 FROM runs WHERE id = ?1 OR chain = ?1")?.exists([digits])
}

pub(crate) fn json(value: &impl serde::Serialize) -> String {
    // Every key in these types is text or a number, so this cannot fail.
    serde_json::to_string(value).unwrap_or_default()
}

fn execute(db: &Connection, sql: &str, values: impl Params) -> Result<()> {
    db.prepare_cached(sql)?.execute(values).map(drop)
}

fn all<T>(
    db: &Connection,
    sql: &str,
    values: impl Params,
    read: impl FnMut(&Row) -> Result<T>,
) -> Result<Vec<T>> {
    db.prepare_cached(sql)?.query_map(values, read)?.collect()
}

/// The JSON in a row's first column.
fn parse<T: DeserializeOwned>(row: &Row) -> Result<T> {
    let unreadable = |error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, Box::new(error));
    serde_json::from_str(&row.get::<_, String>(0)?).map_err(unreadable)
}
