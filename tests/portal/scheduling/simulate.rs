use super::*;

#[tokio::test]
async fn a_trace_is_replayed_under_each_policy_with_no_portal() {
    let sandbox = Sandbox::new();
    // Submit time, run time, processors and time limit. The third fits before the second.
    let records = [(0, 100, 3, 100), (1, 50, 4, 60), (2, 20, 1, 30)];
    let line = |(submit, run, size, limit)| {
        format!("1 {submit} 0 {run} {size} -1 -1 {size} {limit} -1 1 1 1 -1 -1 -1 -1 -1\n")
    };
    let path = sandbox.write("trace.swf", format!("; MaxProcs: 4\n{}", records.map(line).concat()));
    for (policy, total, longest) in
        [(&["--policy", "fcfs"][..], 247, 148), (&["--policy", "easy"], 99, 99), (&[], 99, 99)]
    {
        let command = sandbox.nodehouse(&[&["simulate", path.to_str().unwrap(), "--json"], policy].concat());
        let outcome: Value = serde_json::from_str(&run(command, "").await.ok()).unwrap();
        assert_eq!(
            json!([outcome["jobs"], outcome["total_wait_seconds"], outcome["max_wait_seconds"]]),
            json!([3, total, longest])
        );
    }
}
