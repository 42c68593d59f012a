//! One EVALSHA for each check, on a shared connection with TCP_NODELAY.

use anyhow::Result;
use redis::{
    AsyncConnectionConfig, Client, IntoConnectionInfo, Script, aio::MultiplexedConnection,
    io::tcp::TcpSettings,
};

use super::{PERIOD, TIMEOUT};
use crate::driver::{Library, Uid};

pub struct Baseline {
    connection: MultiplexedConnection,
    script: Script,
    count: u32,
}

impl Baseline {
    pub async fn new(url: &str, count: u32) -> Result<Self> {
        let no_delay = TcpSettings::default().set_nodelay(true);
        let info = url.into_connection_info()?.set_tcp_settings(no_delay);
        let config = AsyncConnectionConfig::new().set_response_timeout(Some(TIMEOUT));
        let mut connection = Client::open(info)?
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        let script = Script::new(include_str!("baseline.lua"));
        script.load_async(&mut connection).await?;
        Ok(Self {
            connection,
            script,
            count,
        })
    }
}

impl Library for Baseline {
    async fn check(&self, uid: &Uid) -> Result<bool> {
        let (allowed, _remaining, _wait_ms): (bool, u64, u64) = self
            .script
            .key(uid.as_str())
            .arg(self.count)
            .arg(PERIOD.as_secs() * 1_000)
            .invoke_async(&mut self.connection.clone())
            .await?;
        Ok(allowed)
    }
}
