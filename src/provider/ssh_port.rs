//! Choosing the port on which a login node's sshd is published. Ports belong to the cluster, so a
//! node's successor gets the same one.

use crate::error::Result;

#[derive(Debug, Clone, Default)]
pub struct SshPortChoice {
    /// The port that the node had before it was restarted.
    pub own: Option<u16>,
    /// The ports of the other login nodes that are to stay.
    pub taken: Vec<u16>,
    /// How many of those nodes have no port yet, and choose before this one.
    pub earlier: usize,
}

impl SshPortChoice {
    /// Returns the number and the value of the chosen port. `nth` gives the cluster's port of each
    /// number, and makes it if it is new. The cluster has `known` ports so far.
    pub async fn choose<F: Future<Output = Result<u16>>>(
        &self,
        known: usize,
        nth: impl Fn(usize) -> F,
    ) -> Result<(usize, u16)> {
        for number in (0..known).filter(|_| self.own.is_some()) {
            if let Some(port) = Some(nth(number).await?).filter(|port| self.own == Some(*port)) {
                return Ok((number, port));
            }
        }
        let (mut number, mut to_skip) = (0, self.earlier);
        loop {
            let port = nth(number).await?;
            if !self.taken.contains(&port) {
                match to_skip.checked_sub(1) {
                    Some(fewer) => to_skip = fewer,
                    None => return Ok((number, port)),
                }
            }
            number += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_node_keeps_its_port_or_takes_the_first_that_no_other_will() {
        let port = async |own, taken: &[u16], earlier| {
            let choice = SshPortChoice { own, taken: taken.into(), earlier };
            choice.choose(3, async |number| Ok(100 + number as u16)).await.unwrap().1
        };
        assert_eq!(port(Some(102), &[], 0).await, 102);
        assert_eq!(port(None, &[100, 102], 0).await, 101);
        assert_eq!(port(None, &[100, 102], 1).await, 103);
    }
}
