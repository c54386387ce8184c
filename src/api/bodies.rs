//! Reading requests within a bounded cost. A few bytes can decode to hundreds, so a message's
//! values are counted before it is decoded, and each user's large requests take turns.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes};
use futures::StreamExt;
use prost::bytes::BytesMut;
use prost_reflect::MethodDescriptor;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tonic::Status;

use super::{roles, skim};
use crate::control::Caller;
use crate::document::{self, MAX_BYTES};
use crate::error::{Error, Kind, Result};

/// The most fields and list items that one request may have. The largest valid spec has 200,000.
pub const MAX_VALUES: usize = 250_000;
/// What one user's open calls may have sent in all, in messages that are not small.
const BYTES_PER_USER: usize = MAX_BYTES + MAX_BYTES / 2;
/// A large message counts for at least this long, which bounds the processor time that one user's can take.
const LEAST_CHARGE: Duration = Duration::from_millis(250);
/// A message within both is never kept waiting. The first release's command line sends input in pieces of 64 KiB.
const SMALL_BYTES: usize = 80 << 10;
const FEW_VALUES: usize = 500;
/// A flag and a length come before each gRPC message.
const PREFIX_BYTES: usize = 5;

/// What one user's open calls may still make the server hold.
#[derive(Clone)]
pub struct Budget {
    bytes: Arc<Semaphore>,
    values: Arc<Semaphore>,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            bytes: Semaphore::new(BYTES_PER_USER).into(),
            values: Semaphore::new(MAX_VALUES).into(),
        }
    }
}

/// One call's part of a budget: that of its largest message, until the last clone is dropped.
#[derive(Clone)]
pub struct Charge {
    budget: Budget,
    bytes: Arc<Mutex<Option<OwnedSemaphorePermit>>>,
    values: Arc<Mutex<Option<OwnedSemaphorePermit>>>,
}

impl Charge {
    pub fn new(budget: Budget) -> Self {
        Self { budget, bytes: Arc::default(), values: Arc::default() }
    }

    async fn for_bytes(&self, bytes: usize) -> Result<()> {
        if bytes <= SMALL_BYTES {
            Ok(())
        } else {
            raise(&self.bytes, &self.budget.bytes, bytes).await
        }
    }

    async fn for_values(&self, values: usize) -> Result<()> {
        match values {
            ..=FEW_VALUES => Ok(()),
            _ if values <= MAX_VALUES => raise(&self.values, &self.budget.values, values).await,
            _ => Err(Error::invalid("body", format!("has more than {MAX_VALUES} values"))),
        }
    }
}

/// A call waits for its first permits only. Calls that each held some and waited for more could wait for ever.
async fn raise(
    permit: &Arc<Mutex<Option<OwnedSemaphorePermit>>>,
    from: &Arc<Semaphore>,
    to: usize,
) -> Result<()> {
    let mut held = permit.lock().await;
    match &mut *held {
        None => {
            *held = from.clone().acquire_many_owned(to as u32).await.ok();
            let permit = permit.clone();
            tokio::spawn(async move {
                tokio::time::sleep(LEAST_CHARGE).await;
                drop(permit);
            });
        }
        Some(permit) => {
            let more = to.saturating_sub(permit.num_permits()) as u32;
            let refuse = |_| {
                Kind::Exhausted.because("too many of the user's open calls have large messages")
            };
            permit.merge(from.clone().try_acquire_many_owned(more).map_err(refuse)?);
        }
    }
    Ok(())
}

/// Why a JSON body was not read.
pub enum Unread {
    TooLarge,
    Refused(Error),
}

/// The text of a JSON body, which is then cheap enough to parse.
pub async fn read_text(head: &http::request::Parts, body: Body) -> Result<String, Unread> {
    let charge = head.extensions.get::<Charge>().cloned().unwrap_or(Charge::new(Budget::default()));
    let declared =
        axum::body::HttpBody::size_hint(&body).exact().map_or(MAX_BYTES, |size| size as usize);
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        bytes.extend(
            chunk.map_err(|error| Unread::Refused(Error::invalid("body", error.to_string())))?,
        );
        if bytes.len() > MAX_BYTES {
            return Err(Unread::TooLarge);
        }
        if bytes.len() > SMALL_BYTES {
            charge.for_bytes(declared.min(MAX_BYTES)).await.map_err(Unread::Refused)?;
        }
    }
    let decode = || document::decode(&bytes).map(|text| (skim::count_json(&text), text));
    let (values, text) = without_stalling(bytes.len(), decode)
        .map_err(|why| Unread::Refused(Error::invalid("body", why)))?;
    charge.for_values(values).await.map_err(Unread::Refused).map(|()| text)
}

/// Lets other calls go on while `work` takes this thread for a body of this size.
pub fn without_stalling<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes <= 16 << 10 { work() } else { tokio::task::block_in_place(work) }
}

/// The same gRPC messages, each passed on once it is known to be allowed and affordable.
pub fn check_messages(
    body: Body,
    method: MethodDescriptor,
    caller: Caller,
    charge: Charge,
) -> Body {
    let chunks = body.into_data_stream().fuse();
    let messages =
        Messages { chunks, buffer: BytesMut::new(), method, unchecked: Some(caller), charge };
    Body::from_stream(futures::stream::try_unfold(messages, async |mut messages| {
        Ok::<_, Status>(messages.next().await?.map(|message| (message, messages)))
    }))
}

struct Messages {
    chunks: futures::stream::Fuse<BodyDataStream>,
    buffer: BytesMut,
    method: MethodDescriptor,
    /// The caller, until the first message has shown which project the call is about.
    unchecked: Option<Caller>,
    charge: Charge,
}

impl Messages {
    /// What is cut short or too long is passed on as it is, for tonic to refuse.
    async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        self.fill(PREFIX_BYTES).await?;
        let length = self.buffer.get(1..PREFIX_BYTES).and_then(|it| it.try_into().ok());
        let length = length.map(|it| u32::from_be_bytes(it) as usize).filter(|it| *it <= MAX_BYTES);
        let Some(length) = length else {
            return Ok(Some(self.buffer.split().freeze()).filter(|it| !it.is_empty()));
        };
        self.charge.for_bytes(length).await?;
        self.fill(PREFIX_BYTES + length).await?;
        let framed = self.buffer.split_to(self.buffer.len().min(PREFIX_BYTES + length)).freeze();
        let (caller, message, input) =
            (self.unchecked.take(), &framed[PREFIX_BYTES..], self.method.input());
        // A value takes a byte at least, so a short message costs little, and its handler checks its role.
        if length > FEW_VALUES {
            if let Some(caller) = caller {
                roles::admit_unread(&caller, &self.method, |field| {
                    skim::text_at(&input, message, field)
                })?;
            }
            self.charge.for_values(skim::count_values(&input, message, MAX_VALUES)).await?;
        }
        Ok(Some(framed))
    }

    async fn fill(&mut self, bytes: usize) -> Result<(), Status> {
        while self.buffer.len() < bytes
            && let Some(chunk) = self.chunks.next().await
        {
            self.buffer
                .extend_from_slice(&chunk.map_err(|error| Status::from_error(error.into_inner()))?);
        }
        Ok(())
    }
}
