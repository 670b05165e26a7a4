use proptest::prelude::*;

use super::*;
use crate::model::app::{checked, settle};

const SOLVER: &str = r#"title = "Solver"
[[field]]
name = "method"
choices = ["direct", { value = "multigrid", label = "Multigrid" }]
[[field]]
name = "levels"
type = "number"
min = 2
max = 9
default = 4
when = { method = "multigrid" }
[[field]]
name = "input"
type = "file"
required = true
[[field]]
name = "extra"
[[field]]
name = "memory"
max = "8 GB"
choices = ["1 GB", "4 GB"]
"#;
const SCRIPT: &str = "{{# why #}}\necho ${#PATH} \"$(basename {{ input }})\"\nsolve {{ input }} {{ extra | words }}\
    {% if levels %} -l {{ levels }}{% endif %} -m {{ memory // 1024 }}\n";

fn read(definition: &str, script: &str) -> Result<Definition, Vec<Mistake>> {
    Definition::read("solver", AppSource::Published, &AppFiles { definition: definition.into(), script: script.into() })
}

fn last_line(app: &Definition, given: &[(&str, &str)]) -> Result<String, Invalid> {
    let given = given.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Ok(app.script(&checked(&settle(&app.fields, &given, None))?)?.lines().last().unwrap().into())
}

#[test]
fn every_value_is_one_word_and_a_field_that_is_not_shown_has_none() {
    let app = read(&SOLVER.replace("max = \"8 GB\"\n", ""), SCRIPT).unwrap();
    let given = [("input", "~/a b"), ("extra", "-v '$(x); y'"), ("levels", "oops")];
    assert_eq!(last_line(&app, &given).unwrap(), "solve \"$HOME\"'/a b' -v '$(x); y' -m 1");
    let given = [("input", "it's"), ("method", "multigrid"), ("memory", "4 GB")];
    assert_eq!(last_line(&app, &given).unwrap(), r"solve 'it'\''s'  -l 4 -m 4");
    for (name, value, why) in [
        ("input", " ", "Fill this in."),
        ("levels", "10", "Choose from 2 to 9."),
        ("levels", "2,5", "not a whole"),
        ("memory", "2 GB", "1 GB, 4 GB"),
    ] {
        let fault = last_line(&app, &[("input", "a"), ("method", "multigrid"), (name, value)]).unwrap_err();
        assert!(fault.field == format!("values.{name}") && fault.message.contains(why), "{fault:?}");
    }
}

#[test]
fn a_mistake_has_its_file_and_line_however_the_file_was_saved() {
    let solver = SOLVER.replace("max = \"8 GB\"\n", "");
    let cases = [
        (SOLVER.into(), SCRIPT, "app.toml, line 20: Only a number"),
        (solver.replace("min =", "least ="), SCRIPT, "app.toml, line 8: unknown field `least`"),
        (solver.replace("\"number\"", "\"integer\""), SCRIPT, "app.toml, line 7: \"integer\" is not a type"),
        (solver.replace("default = 4", "default = 1"), SCRIPT, "app.toml, line 10: The default of levels"),
        (solver.replace("method = \"multigrid\"", "method = \"mg\""), SCRIPT, "app.toml, line 11: \"mg\" is not among"),
        (solver.replace("\"4 GB\"", "\"4 GHz\""), SCRIPT, "app.toml, line 20: \"4 GHz\" is not an amount"),
        (solver.replace("\"extra\"", "\"input\""), SCRIPT, "app.toml, line 17: There is a field input"),
        (format!("{solver}[listen]\non = 'port'\n"), SCRIPT, "app.toml, line 21: On a port"),
        (solver.clone(), "true\n{% if false %}\n{{ inptu }}{% endif %}", "script.sh, line 3: No field is named inptu"),
        (solver.clone(), "true\n{% if input %}\n", "script.sh, line 2: syntax error"),
        (solver.clone(), "{% if levels %}\n{{ levels | nope }}{% endif %}", "script.sh, line 2: unknown filter"),
        (solver.clone(), "# it's {{ input }}\necho \"{{ input }}\"", "script.sh, line 2: A value is quoted already"),
        (
            solver.clone(),
            "cat <<'E' # a\nit's\n{{ input }}\nE\necho {{ input }}",
            "script.sh, line 3: A value is quoted",
        ),
        (solver.clone(), "echo $(( {{ levels }} ))\necho $(( {{ extra }} + 1 ))", "script.sh, line 2: In arithmetic"),
        (solver.clone(), "#!/usr/bin/python3\n", "script.sh, line 1: Values are quoted for bash"),
    ];
    for (definition, script, expected) in cases {
        let mistakes = read(&definition, script).unwrap_err();
        assert!(mistakes[0].to_string().starts_with(expected), "{mistakes:?} for {expected}");
        let from_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(read(&from_windows(&definition), &from_windows(script)).unwrap_err(), mistakes);
    }
}

#[test]
fn a_value_that_the_script_cannot_use_is_laid_to_its_field() {
    let definition =
        "title = 'a'\n[[field]]\nname = 'n'\ntype = 'number'\ndefault = 2\n[[field]]\nname = 'log'\ntype = 'file'";
    let app = read(definition, "#SBATCH -o {{ log }}\necho {{ n * 2 }}").unwrap();
    assert_eq!(last_line(&app, &[("log", "/a")]).unwrap(), "echo 4");
    assert_eq!(last_line(&app, &[("n", "")]).unwrap_err(), Invalid::new("values.n", "Fill this in."));
    assert_eq!(last_line(&app, &[("log", "~/a")]).unwrap_err().field, "values.log");
}

#[test]
fn only_a_line_that_is_one_tag_is_dropped() {
    let script = "a{% if true %} b{% endif %}\nc \\\n  {% if true %}\n  d \\\n  {% endif %}\n  e\n{{# why #}}\nf\n";
    let built = read("title = 'a'", script).unwrap().script(&Values::new()).unwrap();
    assert_eq!(built, "#!/bin/bash\na b\nc \\\n  d \\\n  e\nf\n");
}

#[test]
fn ordinary_bash_before_a_value_is_not_taken_for_an_open_quote() {
    let scripts = [
        "echo $((1 << 3)) <<< a \\' \"it's\" '\"' $'\\'' ${a#b} $#",
        "case $a in (a) ;; b) echo \"$(echo \"it's\")\" ;; esac",
        "cat <<-\"E\" | cat\n\tit's\n\tE",
        "a=`echo \\`b\\`` # it's",
    ];
    for script in scripts {
        assert_eq!(
            placement::misplaced(&format!("{script}\necho {{{{ a }}}} '{{{{ a }}}}'"), &[]).len(),
            1,
            "{script}"
        );
    }
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn any_script_is_read_or_refused_with_a_line(script in "x([{}%#'\"`$()<\\\\\n é-]|\\{\\{ input \\}\\}|<<E){0,20}") {
        let mistakes = read("title = 'a'\n[[field]]\nname = 'input'", &script).err().unwrap_or_default();
        prop_assert!(mistakes.iter().all(|it| it.line.is_some_and(|line| line <= script.lines().count() + 1)), "{mistakes:?}");
    }
}
