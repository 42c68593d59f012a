//! Opens a TCP connection to whichever of a host's addresses answers first, after RFC 8305.

use std::{io, net::SocketAddr, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};

/// How long an address may be silent before the next is tried beside it. It is the least that the
/// RFC advises, so that a check which waits for the connection can still be in time.
const STAGGER: Duration = Duration::from_millis(100);

/// Keeps an idle connection known to the NATs and load balancers on its way.
const KEEPALIVE: Duration = Duration::from_secs(15);

pub(crate) async fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    let stream = first_to_answer(lookup_host((host, port)).await?.collect()).await?;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Ok(stream)
}

async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let (mut untried, mut attempts) = (alternate(addresses), FuturesUnordered::new());
    let mut failure = io::Error::other("the host has no address");
    loop {
        attempts.extend(untried.next().map(TcpStream::connect));
        match timeout(STAGGER, attempts.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(error))) => failure = error,
            Ok(None) => return Err(failure),
            Err(_) => {}
        }
    }
}

/// Has IPv4 and IPv6 take turns, since a network often drops all of one.
fn alternate(addresses: Vec<SocketAddr>) -> impl Iterator<Item = SocketAddr> {
    let mut seen = [0, 0];
    let with_turn = |address: SocketAddr| {
        let turn = &mut seen[usize::from(address.is_ipv6())];
        *turn += 1;
        (*turn, address)
    };
    let mut turns: Vec<_> = addresses.into_iter().map(with_turn).collect();
    turns.sort_by_key(|(turn, _)| *turn);
    turns.into_iter().map(|(_, address)| address)
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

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
        while let Ok(stream) = timeout(3 * STAGGER, TcpStream::connect(address)).await {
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

    #[test]
    fn the_two_versions_of_ip_take_turns() {
        let all = [
            "[::1]:1",
            "[::1]:2",
            "[::1]:3",
            "127.0.0.1:4",
            "127.0.0.1:5",
        ];
        let order = alternate(all.map(|text| text.parse().unwrap()).into());
        assert!(order.map(|address| address.port()).eq([1, 4, 2, 5, 3]));
    }
}
