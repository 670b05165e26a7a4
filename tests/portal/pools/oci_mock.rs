//! A stand-in on loopback for one instance pool of Oracle Cloud, its cluster network, and an instance's identity.
//! It verifies every signature, and its instances are real agents that join with the pool's cloud-init text.

use std::collections::HashMap;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use axum::body::Bytes;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::request::Parts;
use http::{HeaderName, StatusCode};
use jiff::Timestamp;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::harness::Sandbox;

pub const POOL_ID: &str = "ocid1.instancepool.oc1..p";
pub const NETWORK_ID: &str = "ocid1.clusternetwork.oc1..n";
const COMPARTMENT: &str = "ocid1.compartment.oc1..c";
const TENANCY: &str = "ocid1.tenancy.oc1..t";
const API_KEY_ID: &str = "ocid1.tenancy.oc1..t/ocid1.user.oc1..u/00:11:22:33:44:55:66:77:88:99:aa:bb:cc:dd:ee:ff";
const PAGE: usize = 2;

pub struct Mock {
    pub url: String,
    cloud: Arc<Mutex<Cloud>>,
    /// They end with it.
    _tasks: JoinSet<()>,
}

pub struct Instance {
    pub id: String,
    made_at: Timestamp,
    /// None for one that never boots.
    boots_at: Option<Instant>,
    agent: Option<Child>,
    pub is_attached: bool,
}

pub struct Cloud {
    pub size: usize,
    /// Those that are not terminated.
    pub instances: Vec<Instance>,
    pub launched: usize,
    /// Beyond this many instances, a launch fails with this message.
    pub scarcity: (usize, &'static str),
    pub failing_percent: u32,
    pub longest_boot_ms: u64,
    /// The next detach leaves its instance running.
    pub fails_to_terminate: bool,
    pub user_data: String,
    /// Public keys by their ids.
    pub keys: HashMap<String, Vec<u8>>,
    pub forged: usize,
    dice: TestRng,
    version: u32,
    work_requests: Vec<Value>,
    detaching: Option<String>,
    answered: HashMap<String, Answer>,
    /// The instance's certificate and key.
    identity: (rcgen::Certificate, rcgen::KeyPair),
    /// The program, in the test's folder.
    nodehouse: Command,
}

type Answer = (u16, Vec<(&'static str, String)>, Value);

fn refusal(status: u16, code: &str, message: &str) -> Answer {
    (status, Vec::new(), json!({"code": code, "message": message}))
}

fn found(body: Value) -> Answer {
    (200, Vec::new(), body)
}

impl Mock {
    /// It leaves the API key in the sandbox, as `oci-key.pem`.
    pub async fn start(sandbox: &Sandbox, seed: u64) -> Self {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
        // As Oracle's console labels it, and Windows saves it.
        sandbox.write("oci-key.pem", format!("{}OCI_API_KEY", key.serialize_pem()).replace('\n', "\r\n"));
        let mut subject = rcgen::CertificateParams::default();
        subject.distinguished_name.push(rcgen::DnType::OrganizationalUnitName, format!("opc-tenant:{TENANCY}"));
        let certificate = subject.self_signed(&key).unwrap();
        let print = Vec::from_iter(
            digest(&SHA1_FOR_LEGACY_USE_ONLY, certificate.der()).as_ref().iter().map(|it| format!("{it:02X}")),
        );
        let ids = [API_KEY_ID.into(), format!("{TENANCY}/fed-x509/{}", print.join(":"))];
        let cloud = Arc::new(Mutex::new(Cloud {
            size: 0,
            instances: Vec::new(),
            launched: 0,
            scarcity: (usize::MAX, ""),
            failing_percent: 0,
            longest_boot_ms: 0,
            fails_to_terminate: false,
            user_data: String::new(),
            keys: ids.map(|id| (id, key.public_key_raw().to_vec())).into(),
            forged: 0,
            dice: TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4)),
            version: 0,
            work_requests: Vec::new(),
            detaching: None,
            answered: HashMap::new(),
            identity: (certificate, key),
            nodehouse: sandbox.nodehouse(&[]),
        }));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, served, ticking) =
            (format!("http://{}", listener.local_addr().unwrap()), cloud.clone(), cloud.clone());
        let serve = move |parts: Parts, body: Bytes| async move { served.lock().unwrap().respond(&parts, &body) };
        let mut tasks = JoinSet::new();
        tasks.spawn(async { axum::serve(listener, axum::Router::new().fallback(serve)).await.unwrap() });
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_millis(100)).await;
                ticking.lock().unwrap().tick();
            }
        });
        Self { url, cloud, _tasks: tasks }
    }

    pub fn cloud(&self) -> MutexGuard<'_, Cloud> {
        self.cloud.lock().unwrap()
    }

    pub fn api_key(&self) -> String {
        let [tenancy, user, fingerprint] = Vec::from_iter(API_KEY_ID.split('/'))[..] else { unreachable!() };
        format!(
            "api_key = {{ tenancy = '{tenancy}', user = '{user}', fingerprint = '{fingerprint}', key_file = 'oci-key.pem' }}"
        )
    }

    pub fn instance_principal(&self) -> String {
        format!("instance_principal = {{ metadata_url = '{0}/opc/v2', federation_url = '{0}/v1/x509' }}", self.url)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.agent.iter_mut().for_each(|agent| _ = agent.kill().and_then(|()| agent.wait()));
    }
}

impl Cloud {
    /// One that was there before the portal, and has no agent.
    pub fn add_stranger(&mut self) {
        let (id, made_at) = ("ocid1.instance.oc1..old".into(), Timestamp::UNIX_EPOCH);
        self.instances.push(Instance { id, made_at, boots_at: None, agent: None, is_attached: true });
        self.size += 1;
    }

    fn members(&self) -> usize {
        self.instances.iter().filter(|it| it.is_attached).count()
    }

    fn end_work(&mut self, operation: &str, error: Option<&str>) {
        for work in
            self.work_requests.iter_mut().filter(|it| it["status"] == "IN_PROGRESS" && it["operationType"] == operation)
        {
            work["status"] = json!(if error.is_some() { "FAILED" } else { "SUCCEEDED" });
            work["errors"] = json!(Vec::from_iter(
                error.map(|it| json!({"code": "InternalError", "message": it, "timestamp": Timestamp::now()}))
            ));
        }
    }

    fn begin_work(&mut self, operation: &str) -> String {
        let id = format!("ocid1.coreservicesworkrequest.oc1..{}", self.work_requests.len());
        self.work_requests.push(json!({
            "id": id, "operationType": operation, "status": "IN_PROGRESS", "compartmentId": COMPARTMENT, "percentComplete": 0.0,
            "timeAccepted": Timestamp::now(), "resources": [{"actionType": "IN_PROGRESS", "entityType": "instancepool", "identifier": POOL_ID}],
        }));
        id
    }

    fn tick(&mut self) {
        if let Some(id) = self.detaching.take() {
            let fails = std::mem::take(&mut self.fails_to_terminate);
            self.instances.iter_mut().for_each(|it| it.is_attached &= it.id != id);
            self.instances.retain(|it| fails || it.id != id);
            self.end_work("DetachInstancesInPool", fails.then_some("The instance could not be terminated."));
        } else if self.members() > self.size {
            // As the service does, whatever runs there.
            self.instances.remove(0);
        } else if self.members() == self.size {
            self.end_work("LaunchInstancesInPool", None);
        } else if self.instances.len() >= self.scarcity.0 {
            self.end_work("LaunchInstancesInPool", Some(self.scarcity.1));
        } else {
            self.launched += 1;
            let boots_at =
                Some(Instant::now() + Duration::from_millis(self.dice.next_u64() % (1 + self.longest_boot_ms)));
            let id = format!("ocid1.instance.oc1..inst-{}", self.launched);
            self.instances.push(Instance { id, made_at: Timestamp::now(), boots_at, agent: None, is_attached: true });
        }
        let Some(config) = yaml_rust2::YamlLoader::load_from_str(&self.user_data).unwrap().pop() else { return };
        let file = |index: usize, start| {
            config["write_files"][index]["content"]
                .as_str()
                .unwrap()
                .lines()
                .find_map(|it| it.strip_prefix(start))
                .unwrap()
        };
        for instance in self.instances.iter_mut().filter(|it| it.boots_at.is_some_and(|at| at <= Instant::now())) {
            // As systemd would, by the unit in that text.
            if instance.agent.as_mut().is_none_or(|agent| agent.try_wait().unwrap().is_some()) {
                let (name, folder) = (host_name(&instance.id), self.nodehouse.get_current_dir().unwrap());
                let log =
                    std::fs::File::options().append(true).create(true).open(folder.join("instances.log")).unwrap();
                let mut agent = Command::new(self.nodehouse.get_program());
                agent.args(file(1, "ExecStart=").split(' ').skip(1)).env("NODEHOUSE_JOIN", file(0, "NODEHOUSE_JOIN="));
                agent.args([
                    "--name",
                    name,
                    "--data",
                    name,
                    "--socket",
                    &format!("{name}.sock"),
                    "--cores=1",
                    "--no-pin",
                ]);
                agent.args(["--config", "/dev/null", "--allow-account", &crate::harness::me()]);
                instance.agent = Some(agent.current_dir(folder).stderr(log).spawn().unwrap());
                instance.boots_at = Some(Instant::now() + Duration::from_millis(500));
            }
        }
    }

    fn respond(&mut self, request: &Parts, body: &[u8]) -> Response {
        let header = |name| request.headers.get(name).map(|it| it.to_str().unwrap().to_owned());
        if let Some(file) = request.uri.path().strip_prefix("/opc/v2/identity/") {
            assert_eq!(header("authorization").unwrap(), "Bearer Oracle");
            return if file == "key.pem" { self.identity.1.serialize_pem() } else { self.identity.0.pem() }
                .into_response();
        }
        let (token, roll) = (header("opc-retry-token"), self.dice.next_u32() % 300);
        let (status, headers, body) = match (self.verify(request, body), roll / self.failing_percent.max(1)) {
            (None, _) => refusal(
                401,
                "NotAuthenticated",
                "The required information to complete authentication was not provided.",
            ),
            (_, 0) if self.failing_percent > 0 => refusal(429, "TooManyRequests", "Too many requests for the user."),
            (_, 1) if self.failing_percent > 0 => refusal(503, "ServiceUnavailable", "The service is unavailable."),
            (_, fate) => {
                let earlier = token.as_ref().and_then(|token| self.answered.get(token)).cloned();
                let answer =
                    earlier.unwrap_or_else(|| self.act(request, serde_json::from_slice(body).unwrap_or_default()));
                self.answered.extend(token.filter(|_| answer.0 < 300).map(|token| (token, answer.clone())));
                // It is done, and the answer is lost.
                if fate == 2 && self.failing_percent > 0 {
                    refusal(500, "InternalServerError", "Internal error.")
                } else {
                    answer
                }
            }
        };
        let mut response = StatusCode::from_u16(status).unwrap().into_response();
        if !body.is_null() {
            response = (response.status(), axum::Json(body)).into_response();
        }
        let headers = headers.into_iter().chain([("opc-request-id", roll.to_string())]);
        response
            .headers_mut()
            .extend(headers.map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap())));
        response
    }

    fn verify(&mut self, request: &Parts, body: &[u8]) -> Option<()> {
        let header = |name: &str| request.headers.get(name)?.to_str().ok();
        let fields = header("authorization")?.strip_prefix("Signature ")?.split(',');
        let fields: HashMap<_, _> =
            fields.filter_map(|it| it.split_once('=')).map(|(name, it)| (name, it.trim_matches('"'))).collect();
        let key = self.keys.get(fields["keyId"])?;
        let is_federation = request.uri.path() == "/v1/x509";
        let expected = match (request.method.as_str(), is_federation) {
            ("PUT" | "POST", true) => "date (request-target) content-length content-type x-content-sha256",
            ("PUT" | "POST", false) => "date (request-target) host content-length content-type x-content-sha256",
            _ => "date (request-target) host",
        };
        let target = format!("{} {}", request.method.as_str().to_lowercase(), request.uri.path_and_query()?);
        let lines = fields["headers"].split(' ').map(|name| format!("{name}: {}", header(name).unwrap_or(&target)));
        let (text, signature) = (Vec::from_iter(lines).join("\n"), BASE64_STANDARD.decode(fields["signature"]).ok()?);
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header("date")?).ok()?;
        let is_good = (fields["headers"], fields["algorithm"], fields["version"]) == (expected, "rsa-sha256", "1")
            && is_federation == fields["keyId"].contains("/fed-x509/")
            && date.duration_until(Timestamp::now()).as_secs().abs() < 300
            && (body.is_empty() || header("x-content-sha256")? == BASE64_STANDARD.encode(digest(&SHA256, body)))
            && UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key).verify(text.as_bytes(), &signature).is_ok();
        self.forged += usize::from(!is_good);
        is_good.then_some(())
    }

    fn pool(&self) -> Value {
        let is_running = self.members() == self.size && self.detaching.is_none();
        json!({
            "id": POOL_ID, "compartmentId": COMPARTMENT, "instanceConfigurationId": "ocid1.instanceconfiguration.oc1..c",
            "lifecycleState": if is_running { "RUNNING" } else { "SCALING" }, "size": self.size, "timeCreated": "2026-01-01T00:00:00.000Z",
            "placementConfigurations": [{"availabilityDomain": "AD-1"}],
        })
    }

    fn act(&mut self, request: &Parts, body: Value) -> Answer {
        let query: HashMap<String, String> =
            serde_urlencoded::from_str(request.uri.query().unwrap_or_default()).unwrap();
        let page = |all: Vec<Value>| {
            // The first page is empty, as any may be, and a page's name needs escaping.
            let start = query.get("page").map(|page| page.trim_start_matches("a/b+=").parse::<usize>().unwrap());
            let next = Some(start.map_or(0, |start| start + PAGE)).filter(|next| *next < all.len());
            let items = Vec::from_iter(all.into_iter().skip(start.unwrap_or(usize::MAX)).take(PAGE));
            (200, Vec::from_iter(next.map(|next| ("opc-next-page", format!("a/b+={next}")))), json!(items))
        };
        let describe = |it: &Instance, field: &str, state: &str| {
            json!({
                "id": it.id, "availabilityDomain": "AD-1", "compartmentId": COMPARTMENT, "region": "test", "shape": "VM.Test",
                "instanceConfigurationId": "ocid1.instanceconfiguration.oc1..c", "displayName": host_name(&it.id),
                "timeCreated": it.made_at, field: state,
            })
        };
        let (etag, path) = (self.version.to_string(), Vec::from_iter(request.uri.path().split('/').skip(1)));
        let instance = |id: &str| self.instances.iter().position(|it| it.id == id);
        let work = |id: &str| self.work_requests.iter().find(|it| it["id"] == id);
        let is_scoped = query.get("compartmentId").is_some_and(|it| it == COMPARTMENT);
        match (request.method.as_str(), &path[1..]) {
            ("POST", ["x509"]) => {
                assert_eq!(body["certificate"], BASE64_STANDARD.encode(self.identity.0.der()));
                let claims = json!({"exp": Timestamp::now().as_second() + 1200, "jti": self.dice.next_u64()});
                let token = format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
                self.keys.insert(
                    format!("ST${token}"),
                    BASE64_STANDARD.decode(body["publicKey"].as_str().unwrap()).unwrap(),
                );
                found(json!({"token": token}))
            }
            _ if path[0] != "20160918" => refusal(404, "NotFound", "Not Found"),
            ("GET", ["clusterNetworks", NETWORK_ID]) => found(json!({
                "id": NETWORK_ID, "compartmentId": COMPARTMENT, "lifecycleState": "RUNNING", "instancePools": [self.pool()],
                "timeCreated": "2026-01-01T00:00:00.000Z", "timeUpdated": "2026-01-01T00:00:00.000Z",
            })),
            ("GET", ["instancePools", POOL_ID]) => (200, vec![("etag", etag)], self.pool()),
            ("PUT", ["instancePools", POOL_ID]) if request.headers.get("if-match").is_none_or(|it| *it != etag) => {
                refusal(412, "NoEtagMatch", "The ETag does not match.")
            }
            ("PUT", ["instancePools", POOL_ID]) => {
                let former = std::mem::replace(&mut self.size, body["size"].as_u64().unwrap() as usize);
                self.version += 1;
                if self.size > former {
                    self.begin_work("LaunchInstancesInPool");
                }
                (200, vec![("etag", self.version.to_string())], self.pool())
            }
            ("POST", ["instancePools", POOL_ID, "actions", "detachInstance"])
                if self.pool()["lifecycleState"] != "RUNNING" =>
            {
                refusal(409, "IncorrectState", "The instance pool must be in state 'Running'.")
            }
            ("POST", ["instancePools", POOL_ID, "actions", "detachInstance"])
                if instance(body["instanceId"].as_str().unwrap())
                    .is_some_and(|place| self.instances[place].is_attached) =>
            {
                self.fails_to_terminate |= body["isAutoTerminate"] != true;
                self.size -= usize::from(body["isDecrementSize"] != false);
                (self.detaching, self.version) = (body["instanceId"].as_str().map(String::from), self.version + 1);
                (202, vec![("opc-work-request-id", self.begin_work("DetachInstancesInPool"))], Value::Null)
            }
            ("GET", ["instancePools", POOL_ID, "instances"] | ["vnicAttachments" | "workRequests"]) if !is_scoped => {
                refusal(400, "MissingParameter", "compartmentId is required.")
            }
            ("GET", ["instancePools", POOL_ID, "instances"]) => page(
                self.instances.iter().filter(|it| it.is_attached).map(|it| describe(it, "state", "Running")).collect(),
            ),
            ("GET", ["instances", id]) if let Some(place) = instance(id) => {
                found(describe(&self.instances[place], "lifecycleState", "RUNNING"))
            }
            ("DELETE", ["instances", id]) if let Some(place) = instance(id) => {
                self.instances.remove(place);
                (204, Vec::new(), Value::Null)
            }
            ("GET", ["vnicAttachments"]) => page(vec![json!({
                "id": "ocid1.vnicattachment.oc1..a", "instanceId": query["instanceId"], "lifecycleState": "ATTACHED",
                "vnicId": "ocid1.vnic.oc1..v", "availabilityDomain": "AD-1", "compartmentId": COMPARTMENT, "timeCreated": Timestamp::now(),
            })]),
            ("GET", ["vnics", id]) => {
                found(json!({"id": id, "privateIp": "127.0.0.1", "isPrimary": true, "lifecycleState": "AVAILABLE"}))
            }
            ("GET", ["workRequests"]) if query["resourceId"] == POOL_ID => page(self.work_requests.clone()),
            ("GET", ["workRequests", id]) if let Some(work) = work(id) => found(work.clone()),
            ("GET", ["workRequests", id, "errors"]) if let Some(work) = work(id) => {
                page(work["errors"].as_array().cloned().unwrap_or_default())
            }
            _ => refusal(404, "NotAuthorizedOrNotFound", "Authorization failed or requested resource not found."),
        }
    }
}

fn host_name(id: &str) -> &str {
    id.rsplit('.').next().unwrap()
}
