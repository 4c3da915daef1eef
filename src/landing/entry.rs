//! What an entry of a landing queue stands for.

use serde::{Deserialize, Serialize};

use crate::protocol::team::task::TaskId;

/// The queue treats all entries alike, and calls each a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EntryId {
    /// The merge of the user's new commits. It is on no board.
    BaseMerge,
    #[serde(untagged)]
    Task(TaskId),
}

impl From<TaskId> for EntryId {
    fn from(id: TaskId) -> Self {
        Self::Task(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tasks_entry_is_stored_as_its_id() {
        let entries = [EntryId::Task(TaskId::at(0)), EntryId::BaseMerge];
        let stored = r#"["t1","baseMerge"]"#;
        assert_eq!(serde_json::to_string(&entries).unwrap(), stored);
        assert_eq!(
            serde_json::from_str::<Vec<EntryId>>(stored).unwrap(),
            entries
        );
    }
}
