//! An OpenSSH server on loopback, as the peer of shells and file transfers. Needs openssh-server.

use std::process::{Command, Stdio};

use crate::harness::{Process, Sandbox, is_root, run, until};

pub struct OpenSsh {
    _server: Process,
    client_settings: std::path::PathBuf,
}

impl OpenSsh {
    /// It lets only the account that runs the benchmarks in, with a key made for the purpose.
    pub async fn start(sandbox: &Sandbox) -> Self {
        let key = sandbox.path("ssh-key").display().to_string();
        let mut generate = Command::new("ssh-keygen");
        generate.args(["-q", "-t", "ed25519", "-N", "", "-f", &key]);
        run(generate, "").await.ok();
        let address = sandbox.free_address();
        let server = format!(
            "ListenAddress {address}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\nAuthenticationMethods publickey\n\
             AllowUsers {}\nStrictModes no\nPidFile none\nSubsystem sftp internal-sftp\n",
            crate::harness::me()
        );
        // From version 9.5 the client delays keystrokes on purpose, which would flatter us.
        let client = format!(
            "HostName {}\nPort {}\nIdentityFile {key}\nIdentitiesOnly yes\nBatchMode yes\nStrictHostKeyChecking no\n\
             UserKnownHostsFile /dev/null\nLogLevel ERROR\nIgnoreUnknown ObscureKeystrokeTiming\nObscureKeystrokeTiming no\n",
            address.ip(),
            address.port()
        );
        if is_root() {
            // Its service would have made this.
            std::fs::create_dir_all("/run/sshd").unwrap();
        }
        let mut sshd = Command::new("/usr/sbin/sshd");
        sshd.args(["-D", "-e", "-f"]).arg(sandbox.write("sshd_config", server)).stdin(Stdio::null());
        let mut server = sandbox.start("sshd", sshd);
        until("sshd listens", async || {
            assert!(server.is_running(), "sshd exited:\n{}", server.log());
            server.log().contains("Server listening")
        })
        .await;
        Self { _server: server, client_settings: sandbox.write("ssh_config", client) }
    }

    /// `ssh` or `sftp`. Any host name leads to this server.
    pub fn client(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.arg("-F").arg(&self.client_settings);
        command
    }
}
