//! Waits against a scripted BMC, for what a real one cannot be made to do at a chosen moment.

use futures::{SinkExt, StreamExt};
use playpen_api::console::{Notice, Question};
use tokio::{io::DuplexStream, time::timeout};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, protocol::Role},
};

use super::*;

struct Bmc(WebSocketStream<DuplexStream>);

async fn open(has_marks: bool) -> (Console, Bmc) {
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    let ours: Box<dyn Transport> = Box::new(ours);
    let socket = WebSocketStream::from_raw_socket(ours, Role::Client, None).await;
    let bmc = Bmc(WebSocketStream::from_raw_socket(theirs, Role::Server, None).await);
    (Console::new(Stream::new(socket, has_marks), Scope::Current), bmc)
}

impl Bmc {
    async fn notify(&mut self, notice: Notice) {
        self.0.send(Message::text(serde_json::to_string(&notice).unwrap())).await.unwrap();
    }

    async fn print(&mut self, position: u64, output: &'static str) {
        self.notify(Notice::Position(position)).await;
        self.0.send(Message::binary(output)).await.unwrap();
    }

    /// Answers the next question, and returns the match that it reports.
    async fn answer(&mut self, start: u64, matched: Option<Range<u64>>, end: u64) -> Option<Range<u64>> {
        let question = self.0.next().await.unwrap().unwrap();
        let question: Question = serde_json::from_str(question.to_text().unwrap()).unwrap();
        let marks = Marks { is_off: false, start, matched: Vec::from_iter(matched), end };
        self.notify(Notice::Answer { id: question.id, marks }).await;
        question.matched
    }
}

async fn wait(console: &mut Console, wanted: &str) -> Result<()> {
    timeout(Duration::from_secs(60), console.read_until(wanted, |_| Ok(()))).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_reboot_just_after_the_guests_last_words_closes_the_text_before_them() {
    let (mut console, mut bmc) = open(true).await;
    bmc.print(0, "login: bye").await;
    let script = async {
        bmc.answer(0, Some(7..10), 10).await;
        assert_eq!(bmc.answer(10, None, 10).await, None, "the earlier boot has matched");
        bmc.print(10, "login: ").await;
        bmc.answer(10, None, 17).await
    };
    let (outcome, matched) = tokio::join!(wait(&mut console, "login:"), script);
    outcome.unwrap();
    assert_eq!(matched, Some(10..16));
}

#[tokio::test(start_paused = true)]
async fn text_is_not_pieced_together_across_lost_output_and_the_loss_is_an_error() {
    let (mut console, mut bmc) = open(true).await;
    bmc.print(0, "log").await;
    bmc.print(900, "in: ").await;
    let script = async {
        bmc.answer(0, None, 904).await;
        bmc.answer(0, None, 904).await
    };
    let (outcome, matched) = tokio::join!(wait(&mut console, "login:"), script);
    assert!(outcome.unwrap_err().to_string().contains("more than the BMC keeps"));
    assert_eq!(matched, Some(904..904));
}

#[tokio::test(start_paused = true)]
async fn an_escape_sequence_that_a_cut_of_power_left_open_hides_nothing() {
    let (mut console, mut bmc) = open(true).await;
    bmc.print(0, "\x1b]0;login: ").await;
    let script = async {
        bmc.answer(4, None, 11).await;
        bmc.answer(4, None, 11).await
    };
    assert_eq!(tokio::join!(wait(&mut console, "login:"), script).1, Some(4..10));
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_is_dropped_as_it_matches_is_finished_by_the_next() {
    let (mut console, mut bmc) = open(true).await;
    bmc.print(0, "login: ").await;
    let hasty = timeout(Duration::from_secs(1), console.read_until("login:", |_| Ok(())));
    assert!(tokio::join!(hasty, bmc.answer(0, None, 7)).0.is_err());
    let script = async {
        for _ in 0..3 {
            bmc.answer(0, Some(0..6), 7).await;
        }
    };
    tokio::join!(wait(&mut console, "login:"), script).0.unwrap();
    assert_eq!(console.read().await.unwrap(), " ");
}

#[tokio::test(start_paused = true)]
async fn a_bmc_without_marks_is_sent_nothing_that_it_would_type() {
    let (mut console, mut bmc) = open(false).await;
    bmc.0.send(Message::binary("login: ")).await.unwrap();
    wait(&mut console, "login:").await.unwrap();
    console.write(b"root").await.unwrap();
    assert_eq!(bmc.0.next().await.unwrap().unwrap(), Message::binary("root"));
}
