//! Opens a TCP connection to whichever of a host's addresses answers first.

use std::{io, net::SocketAddr, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, lookup_host};

/// Keeps an idle connection known to the NATs and load balancers on its way.
const KEEPALIVE: Duration = Duration::from_secs(15);

pub(crate) async fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    let stream = first_to_answer(lookup_host((host, port)).await?.collect()).await?;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Ok(stream)
}

async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut attempts: FuturesUnordered<_> = addresses.into_iter().map(TcpStream::connect).collect();
    let mut last = Err(io::Error::other("the host has no address"));
    while last.is_err()
        && let Some(attempt) = attempts.next().await
    {
        last = attempt;
    }
    last
}

#[cfg(test)]
mod tests {
    use tokio::{
        net::{TcpListener, TcpSocket},
        time::timeout,
    };

    use super::*;

    fn bound() -> (SocketAddr, TcpSocket) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        (socket.local_addr().unwrap(), socket)
    }

    /// A listener whose backlog is full, so that it drops further packets.
    async fn silent() -> (SocketAddr, (TcpListener, Vec<TcpStream>)) {
        let (address, socket) = bound();
        let (listener, mut backlog) = (socket.listen(1).unwrap(), Vec::new());
        let patience = Duration::from_millis(300);
        while let Ok(stream) = timeout(patience, TcpStream::connect(address)).await {
            backlog.push(stream.unwrap());
        }
        (address, (listener, backlog))
    }

    #[tokio::test]
    async fn addresses_that_are_silent_or_refuse_do_not_hide_one_that_works() {
        let ((silent, _full), (refusing, _bound)) = (silent().await, bound());
        let (working, socket) = bound();
        let _listener = socket.listen(8).unwrap();
        let connecting = first_to_answer(vec![silent, refusing, silent, working]);
        let stream = timeout(Duration::from_secs(10), connecting).await.unwrap();
        assert_eq!(stream.unwrap().peer_addr().unwrap(), working);
    }

    #[tokio::test]
    async fn a_host_whose_addresses_all_refuse_gives_that_error() {
        let (refusing, _bound) = bound();
        let error = first_to_answer(vec![refusing; 2]).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
    }
}
