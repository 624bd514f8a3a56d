//! Packs the inputs of all requests into steps. Requests take turns, so a query does not wait for a whole corpus.

use std::collections::VecDeque;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use drover_proto::worker::Embedding;
use drover_proto::worker::embed_response::Kind;
use tokio::sync::mpsc::UnboundedSender;
use tonic::Status;

use crate::engine::{AboutEmbedder, EMBEDDING_BATCH_TOKENS, Embedder, EmbedderInput as Input, EngineError};
use crate::status::Gauges;

pub(super) type Results = UnboundedSender<Result<Kind, Status>>;

/// What is left of one request.
pub(super) struct Job {
    pub inputs: VecDeque<Input>,
    pub dimensions: usize,
    pub results: Results,
}

/// Returns only if the engine fails, or nothing more can arrive.
pub(super) fn run(
    embedder: &mut dyn Embedder,
    about: &AboutEmbedder,
    arrivals: &Receiver<Job>,
    gauges: &Gauges,
) -> Result<(), EngineError> {
    let mut jobs = VecDeque::new();
    loop {
        jobs.extend(arrivals.try_iter());
        jobs.retain(|job: &Job| !job.inputs.is_empty() && !job.results.is_closed());
        gauges.set_load(jobs.len(), 0);
        if jobs.is_empty() {
            let Ok(job) = arrivals.recv() else { return Ok(()) };
            jobs.push_back(job);
            continue;
        }
        let batch = take_batch(&mut jobs, about.batch_inputs);
        let inputs: Vec<_> = batch.iter().map(|(_, input)| input).collect();
        let still_wanted = || {
            gauges.set_load(jobs.len(), 0);
            batch.iter().any(|(job, _)| !jobs[*job].results.is_closed())
        };
        let started = Instant::now();
        let vectors = embedder.embed(&inputs, &still_wanted)?;
        gauges.count_step(started.elapsed());
        for ((job, input), vector) in batch.iter().zip(vectors.unwrap_or_default()) {
            let job = &jobs[*job];
            let _ = job.results.send(finish(vector, input, job.dimensions, about.normalize));
        }
        jobs.rotate_left(1);
    }
}

/// An input of each job in turn, with the job's position, while they fit. The first always does.
fn take_batch(jobs: &mut VecDeque<Job>, most_inputs: usize) -> Vec<(usize, Input)> {
    let (mut batch, mut room) = (Vec::new(), EMBEDDING_BATCH_TOKENS);
    loop {
        let before = batch.len();
        for (position, job) in jobs.iter_mut().enumerate() {
            let fits = |input: &mut Input| {
                batch.is_empty() || (input.tokens.len() <= room && batch.len() < most_inputs)
            };
            if let Some(input) = job.inputs.pop_front_if(fits) {
                room = room.saturating_sub(input.tokens.len());
                batch.push((position, input));
            }
        }
        if batch.len() == before {
            return batch;
        }
    }
}

/// Shortens first, so that a shortened vector has unit length too.
fn finish(mut values: Vec<f32>, input: &Input, dimensions: usize, normalize: bool) -> Result<Kind, Status> {
    values.truncate(dimensions);
    let length = values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    if !length.is_finite() {
        return Err(Status::aborted("it gave values that are not numbers; its file may be damaged"));
    }
    if normalize && length > 0.0 {
        values.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
    }
    Ok(Kind::Embedding(Embedding { values, tokens: input.tokens.len() as u32, truncated: input.truncated }))
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

    use super::*;

    type Received = UnboundedReceiver<Result<Kind, Status>>;

    /// Records the lengths in each step, and drops `leaving` in the middle of the first.
    #[derive(Default)]
    struct Recorder {
        steps: Vec<Vec<usize>>,
        leaving: Option<Received>,
        abandoned: usize,
    }

    impl Embedder for Recorder {
        fn embed(
            &mut self,
            inputs: &[&Input],
            still_wanted: &(dyn Fn() -> bool + Sync),
        ) -> Result<Option<Vec<Vec<f32>>>, EngineError> {
            self.steps.push(inputs.iter().map(|input| input.tokens.len()).collect());
            self.leaving = None;
            self.abandoned += usize::from(!still_wanted());
            Ok(still_wanted().then(|| vec![vec![3.0, 4.0, 12.0]; inputs.len()]))
        }
    }

    fn input(length: usize) -> Input {
        Input { tokens: vec![0; length], second_segment: length, truncated: false }
    }

    fn job(lengths: &[usize]) -> (Job, Received) {
        let (results, received) = unbounded_channel();
        (Job { inputs: lengths.iter().copied().map(input).collect(), dimensions: 3, results }, received)
    }

    fn serve(recorder: &mut Recorder, jobs: impl IntoIterator<Item = Job>) -> Gauges {
        let (submit, arrivals) = mpsc::channel();
        jobs.into_iter().for_each(move |job| submit.send(job).unwrap());
        let (about, gauges) = (AboutEmbedder { batch_inputs: 3, ..Default::default() }, Gauges::default());
        run(recorder, &about, &arrivals, &gauges).unwrap();
        gauges
    }

    #[test]
    fn requests_share_steps_and_a_long_input_runs_alone() {
        let [(corpus, many), (long, _waiting), (query, one)] = [job(&[100; 5]), job(&[900]), job(&[7])];
        let mut recorder = Recorder::default();
        let status = serve(&mut recorder, [corpus, long, query]).read();
        assert_eq!(recorder.steps, [vec![100, 7, 100], vec![900], vec![100, 100, 100]]);
        assert_eq!((many.len(), one.len()), (5, 1));
        assert_eq!((status.steps, status.running, status.busy_ms), (3, 0, 0));
    }

    #[test]
    fn a_client_that_leaves_stops_its_step_and_the_rest() {
        let (corpus, received) = job(&[500; 9]);
        let mut recorder = Recorder { leaving: Some(received), ..Recorder::default() };
        serve(&mut recorder, [corpus]);
        assert_eq!((recorder.steps.len(), recorder.abandoned), (1, 1));
    }

    #[test]
    fn a_vector_is_shortened_before_it_is_normalized_and_must_be_finite() {
        let values = |vector: &[f32], normalize| match finish(vector.to_vec(), &input(1), 2, normalize) {
            Ok(Kind::Embedding(embedding)) => Some(embedding.values),
            _ => None,
        };
        assert_eq!(values(&[3.0, 4.0, 12.0], true), Some(vec![0.6, 0.8]));
        assert_eq!(values(&[3.0, 4.0, 12.0], false), Some(vec![3.0, 4.0]));
        assert_eq!(values(&[0.0, 0.0], true), Some(vec![0.0, 0.0]));
        assert_eq!(values(&[f32::NAN, 1.0], true), None);
    }
}
