//! Gives memory back to the system after a busy spell.

use std::time::Duration;

const EVERY: Duration = Duration::from_secs(10);

/// glibc keeps every freed page that lies below one in use, so a burst of releases would set the
/// process's size for good.
pub async fn keep_trimming() {
    loop {
        tokio::time::sleep(EVERY).await;
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        {
            // It takes no pointer, and only touches memory that is already free.
            unsafe extern "C" {
                safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
            }
            malloc_trim(0);
        }
    }
}
