//! Sending mail through the site's SMTP server.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::transport::smtp::client::{Certificate, CertificateStore, Tls, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};

use crate::config::sign_on::{MailConfig, MailSecurity};
use crate::config::{host_name, read_secret};

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Mailer {
    server: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
}

impl Mailer {
    /// Reads the files that the settings name. The server itself need not be up.
    pub fn new(config: &MailConfig) -> Result<Self> {
        let mut tls = TlsParameters::builder(config.host.clone());
        if let Some(file) = &config.ca_file {
            let authority = Certificate::from_pem(read_secret(file).context("mail.ca_file")?.as_bytes());
            tls =
                tls.certificate_store(CertificateStore::None).add_root_certificate(authority.context("mail.ca_file")?);
        }
        let (port, tls) = match config.security {
            MailSecurity::Starttls => (587, Tls::Required(tls.build()?)),
            MailSecurity::Tls => (465, Tls::Wrapper(tls.build()?)),
            MailSecurity::None => (25, Tls::None),
        };
        let server = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&config.host);
        let server = server.port(config.port.unwrap_or(port)).tls(tls).hello_name(ClientId::Domain(host_name()));
        let server = match (&config.username, &config.password_file) {
            (None, None) => server,
            _ if config.security == MailSecurity::None => {
                bail!("mail.security is \"none\", so no password may be sent")
            }
            (Some(name), Some(file)) => {
                server.credentials((name, read_secret(file).context("mail.password_file")?).into())
            }
            _ => bail!("mail.username and mail.password_file go together: set both or neither"),
        };
        let from = config.from.parse().context("mail.from; write it like \"HPC portal <hpc@example.org>\"")?;
        Ok(Self { server: server.build(), from })
    }

    pub async fn send(&self, to: &str, subject: &str, text: String) -> Result<()> {
        let to = Mailbox::new(None, to.parse().with_context(|| format!("{to:?} is not a mail address"))?);
        let id = format!("<{}@{}>", crate::link::secret::generate(), self.from.email.domain());
        let message = Message::builder().from(self.from.clone()).to(to).subject(subject).message_id(Some(id));
        let sending = self.server.send(message.header(ContentType::TEXT_PLAIN).body(text)?);
        tokio::time::timeout(PATIENCE, sending).await.context("the mail server does not answer")??;
        Ok(())
    }
}
