//! Reads the attachments that go with a prompt.

use std::io::Read;

use crate::agents::Image;
use crate::prompts::LinkedFile;
use crate::protocol::{ChannelName, text};
use crate::store::{Attachment, Files};

/// The limit on the text of all the files together.
const MAX_TEXT_BYTES: usize = 32 * 1024;

/// The strictest model APIs take no more images than this, and none that are larger.
const MAX_IMAGES: usize = 4;
const MAX_IMAGE_BYTES: u64 = 3_750_000;

const MAX_LINKED_FILES: usize = 20;

/// `None` if the file is too large to go with a prompt, or cannot be read.
fn read_if_small(content: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let count = content
        .take(MAX_IMAGE_BYTES + 1)
        .read_to_end(&mut bytes)
        .ok()?;
    (count as u64 <= MAX_IMAGE_BYTES).then_some(bytes)
}

/// The files that these messages link. The first ones go with the prompt, as far as there is room.
pub fn read<'a>(
    files: &dyn Files,
    channel: &ChannelName,
    bodies: impl Iterator<Item = &'a str>,
) -> (Vec<LinkedFile>, Vec<Image>) {
    let mut linked_files = Vec::<LinkedFile>::new();
    let mut images = Vec::new();
    let mut room = MAX_TEXT_BYTES;
    for body in bodies {
        for name in Attachment::linked_in(body) {
            let is_repeat = linked_files.iter().any(|file| file.name == name);
            if is_repeat || linked_files.len() >= MAX_LINKED_FILES {
                continue;
            }
            let Ok(content) = files.content(channel, name) else {
                continue;
            };

            let mut inline_text = None;
            if let Some(bytes) = read_if_small(content) {
                if images.len() < MAX_IMAGES
                    && let Some(image) = Image::new(&bytes)
                {
                    images.push(image);
                } else if let Ok(text) = text::decode(&bytes)
                    && text.len() <= room
                    && !text.contains('\0')
                {
                    room -= text.len();
                    inline_text = Some(text.into());
                }
            }
            linked_files.push(LinkedFile {
                name: name.into(),
                location: format!("{}/{name}", files.folder(channel)),
                text: inline_text,
            });
        }
    }
    (linked_files, images)
}
