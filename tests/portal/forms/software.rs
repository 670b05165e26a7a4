use serde_json::json;

use super::*;
use crate::slurm::lab::Slurm;

/// A module, a virtual environment, a conda environment, Apptainer, and an image that is a folder with only bash in it.
const INSTALL: &str = r#"umask 022
mkdir -p modules/mesher && echo "setenv('MESHER', 'two')" >modules/mesher/2.0.lua
/usr/bin/python3 -m venv --without-pip 'my envs/plain'
mkdir -p 'my envs/snake'/{conda-meta,etc/conda/activate.d} && echo 'export HOOKED=yes' >'my envs/snake/etc/conda/activate.d/a.sh'
mkdir -p tiny.sif/{bin,etc,tmp,proc,sys,dev,var/tmp} && touch tiny.sif/{inside,etc/passwd,etc/group}
cp /bin/{bash,sh} tiny.sif/bin && cp -L --parents $(ldd /bin/bash | grep -o '/[^ ]*') tiny.sif
printf '#!/bin/sh\necho "asked: $1 $2" >&2\nexec %s/apptainer/bin/apptainer "$@"\n' "$PWD" | install -D /dev/stdin bin/apptainer
# The accounts may not be able to reach the place where it was installed.
cp -al "$0/apptainer" . 2>/dev/null || cp -a "$0/apptainer" ."#;

fn install(folder: PathBuf) -> String {
    std::fs::create_dir_all(&folder).unwrap();
    assert!(
        Command::new("bash")
            .args(["-ec", INSTALL, &lab("NODEHOUSE_TEST_APPS")])
            .current_dir(&folder)
            .status()
            .unwrap()
            .success()
    );
    folder.display().to_string()
}

#[tokio::test]
async fn a_job_runs_in_its_software_on_either_scheduler() {
    let slurm = Slurm::start("").await;
    let (builtin, (on_slurm, _login)) = (Portal::serve().start().await, slurm.portal().await);
    let (_agent, root) = (builtin.add_node("cn1", 4).await, install(builtin.sandbox.path("software")));
    let work = slurm.work();
    let run = async |user: &Client, software: Value, task: Value, gpus: Option<u32>| {
        let env = json!({"MODULEPATH": format!("{root}/modules"), "PATH": format!("{root}/bin:/usr/bin:/bin"), "APPTAINER_BIND": root});
        let spec = json!({"software": software, "tasks": [task], "env": env, "work_dir": work, "gpus": gpus});
        let job = user.submit(spec).await;
        job.wait_until(|it| it["state"] == "finished" || it["state"] == "failed").await;
        (job.get().await["state"] == "finished", job.output().await)
    };
    let suite = async |portal: &Portal, gpus: Option<u32>| {
        let user = portal.add_user("user1", &[], Some("user1")).await;
        let [plain, snake, image] = ["my envs/plain", "my envs/snake", "tiny.sif"].map(|it| format!("{root}/{it}"));
        let python = "#!/usr/bin/env python3\n#SBATCH -c 2\nimport os, sys\nprint(sys.prefix, os.environ['SLURM_CPUS_PER_TASK'], 'END_OF_SCRIPT')";
        let inside = "#!/bin/sh\necho /ins* $MESHER $VIRTUAL_ENV $NODEHOUSE_VALUE\nexit 3";
        let sweep = json!({"start": 5, "end": 5});
        let ran = tokio::join!(
            run(
                &user,
                json!({"modules": ["mesher"], "environment": snake}),
                json!({"command": "echo $MESHER $HOOKED $CONDA_PREFIX"}),
                None
            ),
            run(&user, json!({"environment": plain}), json!({"script": python}), None),
            run(
                &user,
                json!({"modules": ["mesher"], "environment": plain, "image": image}),
                json!({"script": inside, "sweep": sweep}),
                None
            ),
            run(&user, json!({"image": image}), json!({"command": "echo /ins* \"it's\" $PWD"}), gpus),
            run(&user, json!({"modules": ["missing"]}), json!({"command": "echo ran anyway"}), None),
        );
        assert_eq!(ran.0, (true, format!("two yes {snake}\n")));
        assert_eq!(ran.1, (true, format!("{plain} 2 END_OF_SCRIPT\n")));
        assert!(!ran.2.0 && ran.2.1.ends_with(&format!("/inside two {plain} 5\n")), "{:?}", ran.2);
        assert!(ran.3.0 && ran.3.1.ends_with(&format!("/inside it's {}\n", work.display())), "{:?}", ran.3);
        assert_eq!(ran.3.1.contains("asked: exec --nv"), gpus.is_some(), "{:?}", ran.3);
        assert!(!ran.4.0 && ran.4.1.contains("\"missing\"") && !ran.4.1.contains("anyway"), "{:?}", ran.4);
    };
    tokio::join!(suite(&builtin, None), suite(&on_slurm, Some(1)));
}

#[tokio::test]
async fn a_form_offers_what_is_in_the_home_and_in_the_sites_folders() {
    let setup = Portal::up();
    let site = write_folder(&setup.sandbox, "site", &[("images/cuda.sif", ""), ("flow/conda-meta/history", "")]);
    let far = write_folder(&setup.sandbox, "far/away", &[("conda-meta/history", "")]);
    let listed = format!("{}\n/gone\n", far.display());
    let home = [(".conda/environments.txt", &*listed), ("work/.venv/pyvenv.cfg", ""), ("work/.venv/bin/activate", "")];
    let home = write_folder(&setup.sandbox, "home", &home);
    write_folder(
        &setup.sandbox,
        "home",
        &[(".profile", "export MODULEPATH=~/modules"), ("modules/mesher/2.0.lua", "")],
    );
    let portal = setup.config(&format!("apps.software_folders = [{site:?}]")).start().await;
    let offered = portal.admin.get(&cluster("/software")).await.ok();
    assert_eq!(offered["modules"], json!(["mesher/2.0"]));
    let environments = offered["environments"].as_array().unwrap();
    for (path, is_conda) in [(far, true), (site.join("flow"), true), (home.join("work/.venv"), false)] {
        assert!(environments.contains(&json!({"path": path, "is_conda": is_conda})), "{offered}");
    }
    let flags = [
        "job",
        "submit",
        "--login",
        "--wait",
        "--module",
        "mesher",
        "--environment",
        "site/flow",
        "echo $LOADEDMODULES $CONDA_PREFIX",
    ];
    assert_contains(&portal.cli(&flags).await.ok(), &format!("mesher/2.0 {}/flow\n", site.display()));
    portal.sandbox.write("home/.profile", format!("PATH={}/apptainer/bin:$PATH", lab("NODEHOUSE_TEST_APPS")));
    assert_eq!(portal.admin.get(&cluster("/software")).await.ok()["images"], json!([site.join("images/cuda.sif")]));
}
