//! Which GPUs a model may use, and why it may use none.

use drover_chat::{Error, ErrorKind};
use drover_shared::Format;

use crate::machine::Machine;
use crate::spec::{Accelerator, Spec};

/// A GPU whose memory is the system's. A model on it is placed as on the CPU.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Unified {
    Metal,
    Cuda { index: usize, uuid: String },
}

/// A config that asks for GPUs gets them or an error.
pub(super) fn allowed(spec: &Spec, machine: &Machine) -> Result<(Vec<usize>, Option<Unified>), Error> {
    let config = &spec.config;
    if !spec.wants_gpu() {
        return Ok((Vec::new(), None));
    }
    if spec.accelerator == Some(Accelerator::Metal) {
        return Ok((Vec::new(), Some(Unified::Metal)));
    }
    let asked =
        config.devices.clone().or(config.tensor_split.as_ref().map(|split| (0..split.len()).collect()));
    let insists = asked.is_some() || config.gpu_layers.is_some();
    let gpus: Vec<usize> = asked.unwrap_or_else(|| (0..machine.gpus.len()).collect());
    let cause = match (obstacle(spec, machine), gpus.iter().find(|index| **index >= machine.gpus.len())) {
        (Some(_), _) if !insists => return Ok((Vec::new(), None)),
        (Some(cause), _) => cause,
        (None, Some(index)) => {
            format!("there is no GPU {index}: they are numbered from 0 to {}", machine.gpus.len() - 1)
        }
        (None, None) => {
            let (unified, own): (Vec<usize>, Vec<usize>) =
                gpus.iter().partition(|index| machine.gpus[**index].unified);
            let cuda = |&index: &usize| Unified::Cuda { index, uuid: machine.gpus[index].uuid.clone() };
            let unified = unified.first().filter(|_| own.is_empty()).map(cuda);
            return Ok((own, unified));
        }
    };
    Err(Error::new(ErrorKind::LoadFailed, format!("model '{}' is set to use GPUs, but {cause}", spec.name))
        .hint("correct its `devices`, `gpu_layers` or `tensor_split`, or remove them to let Drover place it"))
}

/// Why a model runs on the CPU, when the user may have expected a GPU.
pub(super) fn why_on_cpu(spec: &Spec, machine: &Machine) -> Option<String> {
    let is_expected = match spec.accelerator {
        Some(Accelerator::Metal) => false,
        Some(Accelerator::Cuda) => !machine.lacks_gpus,
        None => !machine.gpus.is_empty(),
    };
    obstacle(spec, machine)
        .filter(|_| is_expected && spec.wants_gpu())
        .map(|cause| format!("it runs on the CPU, because {cause}"))
}

fn obstacle(spec: &Spec, machine: &Machine) -> Option<String> {
    match (spec.accelerator, spec.format) {
        (None, Format::Mlx) => Some("MLX uses a GPU only on Apple silicon; use a GGUF build of the model".into()),
        (None, _) => Some(
            "its worker was built without CUDA; install the CUDA package, or the toolkit and then `make build CUDA=1`".into(),
        ),
        _ if machine.gpus.is_empty() => {
            let problem = machine.gpu_problem.as_ref().or(spec.gpu_problem.as_ref());
            Some(problem.map_or("no GPU is visible; check CUDA_VISIBLE_DEVICES", String::as_str).into())
        }
        _ if spec.gpu_problem.is_none() && spec.devices.is_empty() => {
            Some("its worker finds no GPU; check that NVIDIA's libcuda.so.1 is installed".into())
        }
        _ => spec.gpu_problem.clone(),
    }
}
