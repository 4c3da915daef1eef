//! The links of a build without the `nats` feature. It behaves as a host that is cut off, so what
//! is posted meanwhile goes out later.

use std::sync::Arc;

use super::bridge::{Bridge, Contact};
use super::host::{FleetHost, cut_off};
use crate::Result;
use crate::board::{Board, BoardCommit};
use crate::protocol::api::wire::{Post, Posted};
use crate::protocol::message::receipt::Receipt;
use crate::protocol::{ChannelName, Conversation, Handle, MessageId};
use crate::store::Disk;
use crate::store::fleet::config::not_built;

#[derive(Clone)]
pub struct Links(());

impl Links {
    pub async fn start(disk: &Disk, bridge: &Bridge, _: Arc<dyn FleetHost>) -> Result<Self> {
        for port in bridge.ports() {
            port.contact
                .send_replace(Contact::Lost(not_built().message));
            disk.home().report(&not_built());
        }
        Ok(Self(()))
    }

    pub async fn stop(&self) {}

    pub fn post_agreed(
        &self,
        _: Post,
        _: &Handle,
        _: impl FnOnce(&Post) -> Result<Posted>,
    ) -> Result<Posted> {
        Err(cut_off(&not_built().message))
    }

    pub fn change_board<T>(
        &self,
        _: &ChannelName,
        _: impl Fn(&mut Board) -> Result<(Option<BoardCommit>, T)>,
    ) -> Result<T> {
        Err(cut_off(&not_built().message))
    }

    pub fn propose(&self, _: &ChannelName, _: BoardCommit) -> Result<()> {
        Err(cut_off(&not_built().message))
    }

    pub fn ask_hosts(&self, _: &Conversation, _: &MessageId, _: &mut [Receipt]) {}
}
