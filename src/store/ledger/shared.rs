//! One open ledger for all the steps of an operation.

use std::cell::RefCell;
use std::rc::Rc;

use super::database::Ledger;
use crate::Result;
use crate::fs::home::Home;

/// Opens a home's ledger when it is first needed. Clones share the connection.
#[derive(Clone, Debug, Default)]
pub struct SharedLedger(Rc<RefCell<Option<Rc<Ledger>>>>);

impl SharedLedger {
    /// Returns the open ledger. The file may be made or replaced while an operation waits, and the
    /// new file is then opened.
    pub fn get(&self, home: &Home) -> Result<Rc<Ledger>> {
        if let Some(ledger) = &*self.0.borrow()
            && ledger.is_current()
        {
            return Ok(ledger.clone());
        }

        let ledger = Rc::new(Ledger::open(home)?);
        self.0.replace(Some(ledger.clone()));
        Ok(ledger)
    }

    /// Like [`Self::get`], for a reader that can do without. A failure is reported.
    pub fn get_or_empty(&self, home: &Home) -> Rc<Ledger> {
        home.or_report(self.get(home))
            .unwrap_or_else(|| Rc::new(Ledger::unopened(home)))
    }
}
