//! How our types are stored in columns.

use jiff::Timestamp;
use rusqlite::Row;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::protocol::team::task::TaskId;
use crate::protocol::{Author, ChannelName, FileName, Handle, MessageId, Place, SessionName};

macro_rules! text_columns {
    ($($type:ty),*) => {$(
        impl ToSql for $type {
            fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
                self.to_string().into_sql(column)
            }
        }

        impl FromSql for $type {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                serde_json::from_value(value.as_str()?.into()).map_err(FromSqlError::other)
            }
        }
    )*};
}
text_columns!(
    Author,
    ChannelName,
    FileName,
    Handle,
    MessageId,
    SessionName,
    TaskId
);

/// Reads the columns `file, message`.
impl TryFrom<&Row<'_>> for Place {
    type Error = rusqlite::Error;

    fn try_from(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            file: row.get(0)?,
            id: row.get(1)?,
        })
    }
}

/// A value as JSON, except that a plain word such as an enum's name stands without quotes.
pub struct Json<T>(pub T);

impl<T> Json<T> {
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        match serde_json::to_value(&self.0) {
            Ok(Value::String(word)) => word.into_sql(column),
            Ok(other) => other.to_string().into_sql(column),
            Err(cause) => Err(rusqlite::Error::ToSqlConversionFailure(cause.into())),
        }
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let text = value.as_str()?;
        let parsed = if text.starts_with(['{', '[']) {
            serde_json::from_str(text)
        } else {
            serde_json::from_value(text.into())
        };
        parsed.map(Self).map_err(FromSqlError::other)
    }
}

/// An instant, in microseconds since 1970.
pub struct Micros(pub Timestamp);

impl ToSql for Micros {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        self.0.as_microsecond().into_sql(column)
    }
}

impl FromSql for Micros {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Timestamp::from_microsecond(value.as_i64()?)
            .map(Self)
            .map_err(FromSqlError::other)
    }
}
