//! On Linux MLX is a shared library. The worker looks for it where deploy/mlx-linux.sh put it.

fn main() {
    println!("cargo::rerun-if-env-changed=DROVER_MLX_LIBRARIES");
    if let Ok(folder) = std::env::var("DROVER_MLX_LIBRARIES") {
        // The first still holds once the target folder has been moved or copied.
        println!("cargo::rustc-link-arg=-Wl,-rpath,$ORIGIN/../mlx/mlx/lib:{folder}");
    }
}
