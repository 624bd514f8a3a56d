//! `drover doctor`. It looks at this machine and this config, not at a running service.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use drover_fleet::Survey;
use indicatif::BinaryBytes;

use crate::config::Config;
use crate::orchestrator::{Orchestrator, workers_dir};
use crate::terminal::plain;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Ok,
    Warning,
    Failed,
}

#[derive(Default)]
struct Findings(Vec<(Verdict, String)>);

pub async fn doctor(config: Result<Config>) -> Result<()> {
    let mut findings = Findings::default();
    let memory_limit = config.as_ref().ok().and_then(|config| config.fleet.memory_limit);
    findings.hardware(&drover_fleet::survey(&workers_dir()?, memory_limit).await?);
    findings.sandbox(config.as_ref().is_ok_and(|config| config.tools.unconfined));
    if let Err(error) = async { findings.config(config?).await }.await {
        findings.add(Verdict::Failed, "config", format!("{error:#}"));
    }

    for (verdict, text) in &findings.0 {
        let label = match verdict {
            Verdict::Ok => "ok",
            Verdict::Warning => "warning",
            Verdict::Failed => "FAILED",
        };
        writeln!(io::stdout(), "{label:<9}{}", plain(text).replace('\n', "\n         "))?;
    }
    let failed = findings.0.iter().filter(|(verdict, _)| *verdict == Verdict::Failed).count();
    ensure!(failed == 0, "{failed} of the checks failed");
    Ok(())
}

impl Findings {
    fn add(&mut self, verdict: Verdict, subject: impl Display, detail: impl Display) {
        self.0.push((verdict, format!("{subject}: {detail}")));
    }

    fn hardware(&mut self, survey: &Survey) {
        self.add(Verdict::Ok, "CPU", format!("{}, {}", std::env::consts::ARCH, cpu_features()));
        self.add(Verdict::Ok, "memory", format!("{} free", BinaryBytes(survey.free_memory)));
        let gpus = survey.gpus.as_deref().unwrap_or_default();
        for (index, (uuid, free)) in gpus.iter().enumerate() {
            self.add(Verdict::Ok, format!("GPU {index}"), format!("{} free ({uuid})", BinaryBytes(*free)));
        }
        if let (Err(problem), false) = (&survey.gpus, cfg!(target_os = "macos")) {
            self.add(
                if survey.lacks_gpus { Verdict::Ok } else { Verdict::Failed },
                "GPUs",
                format!("none, because {problem}"),
            );
        }
        for (format, built_for) in &survey.workers {
            // MLX is for a Mac's GPU. Elsewhere it is optional, and runs on the CPU.
            let is_mlx = format.to_string() == "mlx";
            let (verdict, detail) = match built_for {
                Ok("cpu") if !gpus.is_empty() && !is_mlx => (
                    Verdict::Failed,
                    "cannot use the GPU\nhint: install the CUDA package, or the CUDA toolkit and then `make build CUDA=1`".into(),
                ),
                Ok(accelerator) => (Verdict::Ok, format!("built for {accelerator}")),
                Err(_) if is_mlx && !cfg!(target_os = "macos") => (Verdict::Ok, "none; it is for Apple silicon".into()),
                Err(error) => (if is_mlx { Verdict::Warning } else { Verdict::Failed }, error.to_string()),
            };
            self.add(verdict, format!("{format} worker"), detail);
        }
        match &survey.fused_kernels {
            Some(Ok(())) => {
                self.add(Verdict::Ok, "safetensors kernels", "passed their self-check on every GPU")
            }
            Some(Err(problem)) => {
                let hint =
                    "where it can, the worker uses a slower path; update the driver, or use GGUF models";
                self.add(Verdict::Failed, "safetensors kernels", format!("{problem}\nhint: {hint}"));
            }
            None => {}
        }
    }

    fn sandbox(&mut self, unconfined: bool) {
        if unconfined {
            let detail =
                "off, so code runs with all of this account's rights\nhint: remove `[tools] unconfined`";
            return self.add(Verdict::Warning, "sandbox", detail);
        }
        for layer in drover_sandbox::check().layers {
            let verdict = match (layer.available, layer.required) {
                (true, _) => Verdict::Ok,
                (false, false) => Verdict::Warning,
                (false, true) => Verdict::Failed,
            };
            let hint = layer.remedy.map(|remedy| format!("\nhint: {remedy}")).unwrap_or_default();
            self.add(verdict, format!("sandbox, {}", layer.name), format!("{}{hint}", layer.detail));
        }
    }

    async fn config(&mut self, config: Config) -> Result<()> {
        let policy = config.server.preflight()?;
        let orchestrator = Orchestrator::start(config, policy, None)?;
        let service = &orchestrator.service;
        let default = match service.fleet().default_model() {
            Some(_) => service.agent().find_model("", None).await.err(),
            None => None,
        };
        let (models, offer) =
            (service.fleet().models(&[]).await, service.agent().list_tools(&Default::default()).await);
        orchestrator.stop().await;

        self.add(Verdict::Ok, "config", "valid");
        // Only a warning, since `drover load` can bring the name later.
        default.iter().for_each(|error| self.add(Verdict::Warning, "default model", error));
        for model in models? {
            let (verdict, detail) = match model.problem {
                Some(problem) => (Verdict::Failed, problem),
                None if model.downloaded => (Verdict::Ok, "on disk".into()),
                None => (Verdict::Warning, format!("not downloaded\nhint: run `drover pull {}`", model.name)),
            };
            self.add(verdict, format!("model {}", model.name), detail);
        }
        let offer = offer?;
        self.add(Verdict::Ok, "tools", format!("{}, and {} skills", offer.tools.len(), offer.skills.len()));
        offer.warnings.iter().for_each(|warning| self.add(Verdict::Warning, "tools", warning));
        Ok(())
    }
}

/// Those that decide which kernels the engines use.
fn cpu_features() -> String {
    #[cfg(target_arch = "x86_64")]
    let features =
        [("AVX2", is_x86_feature_detected!("avx2")), ("AVX-512", is_x86_feature_detected!("avx512f"))];
    #[cfg(not(target_arch = "x86_64"))]
    let features = [("NEON", cfg!(target_arch = "aarch64"))];
    let found: Vec<&str> = features.into_iter().filter_map(|(name, found)| found.then_some(name)).collect();
    if found.is_empty() {
        "without vector extensions, so models will be slow".into()
    } else {
        found.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_that_the_workers_cannot_use_is_a_failure() {
        let failures = |built_for, gpus: Result<_, String>| {
            let lacks_gpus = gpus.as_ref().is_err_and(|problem| problem == "no GPU");
            let workers = vec![(serde_json::from_value("gguf".into()).unwrap(), Ok(built_for))];
            let mut findings = Findings::default();
            findings.hardware(&Survey { workers, fused_kernels: None, free_memory: 1, lacks_gpus, gpus });
            findings.0.retain(|(verdict, _)| *verdict == Verdict::Failed);
            findings.0.into_iter().map(|(_, text)| text).collect::<String>()
        };
        let gpu = || Ok(vec![("GPU-a".to_owned(), 1)]);
        assert_eq!(failures("cuda", gpu()), "");
        assert_eq!(failures("cuda", Err("no GPU".into())), "");
        assert!(failures("cpu", gpu()).contains("gguf worker: cannot use the GPU"));
        assert_eq!(
            failures("cuda", Err("no driver".into())).contains("no driver"),
            cfg!(target_os = "linux")
        );
    }
}
