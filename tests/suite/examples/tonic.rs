use tonic::{Code, Request, client::Grpc, transport::Channel};
use tonic_prost::ProstCodec;

use super::{false_identity, start_in_memory};
use crate::harness::GrpcClient;

const GREET: &str = "/demo.Greeter/Greet";

#[tokio::test]
async fn it_refuses_the_fourth_greeting() {
    let server = start_in_memory(example!("tonic"));
    let client = GrpcClient::connect(server.0).await;
    assert_eq!(client.code(GREET, "").await, Code::InvalidArgument);
    for _ in 0..3 {
        assert_eq!(
            client.call(GREET, "Ann").await.unwrap().get_ref(),
            "Hello, Ann"
        );
    }
    assert_eq!(client.code(GREET, "Ann").await, Code::ResourceExhausted);
    assert!(client.is_healthy().await);
}

#[tokio::test]
async fn a_new_connection_with_other_metadata_is_the_same_client() {
    let server = start_in_memory(example!("tonic"));
    let endpoint = Channel::from_shared(format!("http://{}", server.0)).unwrap();
    let mut codes = Vec::new();
    for number in 0..4 {
        let mut request = Request::new(format!("Guest {number}"));
        for (name, value) in false_identity(number) {
            request.metadata_mut().insert(name, value.parse().unwrap());
        }
        let mut client = Grpc::new(endpoint.connect().await.unwrap());
        client.ready().await.unwrap();
        let codec = ProstCodec::<String, String>::default();
        let reply = client.unary(request, GREET.parse().unwrap(), codec).await;
        codes.push(reply.map_or_else(|status| status.code(), |_| Code::Ok));
    }
    assert_eq!(
        codes,
        [Code::Ok, Code::Ok, Code::Ok, Code::ResourceExhausted]
    );
}
