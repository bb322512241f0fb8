//! What the generate program tells the model, and how it prints and ends the answer.

use serde_json::{Value, json};

use crate::generate::{GENERATE, PROMPT};
use crate::suite::{Sandbox, cases};

fn with_template(template: &str, edits: &Value) -> Sandbox {
    let sandbox = Sandbox::edited(GENERATE, "llama", edits);
    sandbox.write("model/chat_template.jinja", template);
    sandbox
}

#[test]
fn a_template_gets_the_special_tokens_wherever_they_are_named() {
    // The error shows what the template was given.
    let template = "{{ raise_exception('[' ~ bos_token ~ ' ' ~ eos_token ~ ']') }}";
    let map = json!({"bos_token": "<unk>", "eos_token": {"content": "<s>"}});
    for (config, map, expected) in [
        (
            json!({"bos_token": null, "eos_token": null}),
            &map,
            "[<unk> <s>]",
        ),
        (json!({}), &map, "[<unk> <s>]"),
        (json!({"added_tokens_decoder": {}}), &map, "[<s> </s>]"),
        (
            json!({"added_tokens_decoder": {}, "eos_token": null}),
            &map,
            "[<s> <s>]",
        ),
        (
            json!({"bos_token": null, "eos_token": null, "tokenizer_class": "LlamaTokenizer"}),
            &json!({}),
            "[<s> </s>]",
        ),
    ] {
        let edits = json!({"tokenizer_config.json": config, "special_tokens_map.json": map});
        with_template(template, &edits)
            .run("--model model", &PROMPT)
            .assert_fails_with(expected);
    }
}

#[test]
fn the_tokenizer_s_end_ends_a_turn() {
    // The model writes a full stop and then spaces, and its generation_config.json has another end.
    let template = "<s>USER: the cat sat</s>\n>";
    for file in ["tokenizer_config.json", "special_tokens_map.json"] {
        let sandbox = with_template(template, &json!({file: {"eos_token": "Ġ"}}));
        for flags in ["--model model --save saved", "--model saved"] {
            let outcome = sandbox.run(&format!("{flags} --json --max-tokens 12"), &PROMPT);
            assert_eq!(outcome.field::<Vec<u32>>("tokens"), [[17]]);
        }
    }
}

#[test]
fn the_date_can_be_fixed_and_changes_no_weight() {
    let run = |sandbox: &Sandbox, epoch, flags| {
        let settings = [("SOURCE_DATE_EPOCH", epoch), ("TZ", "AAA-14")];
        sandbox.run_with(
            &settings,
            &format!("--model model --max-tokens 2 {flags}"),
            &PROMPT,
        )
    };
    let shown = with_template(
        "{{ raise_exception(strftime_now('[%d %b %Y %z]')) }}",
        &json!({}),
    );
    run(&shown, "1700000000", "").assert_fails_with("[14 Nov 2023 +0000]");
    run(&shown, "", "").assert_fails_with(" +1400]");
    run(&shown, "today", "").assert_fails_with("SOURCE_DATE_EPOCH is \"today\"");

    let dated = with_template(
        "{% generation %}the cat {{ strftime_now('%B') }}{% endgeneration %}",
        &json!({}),
    );
    assert_eq!(run(&dated, "1700000000", "--save november").status, Some(0));
    assert_eq!(run(&dated, "1710000000", "--save march").status, Some(0));
    assert!(dated.read("november") == dated.read("march"));
}

#[test]
fn an_answer_goes_on_past_a_broken_character_and_is_flushed() {
    // It continues the prompt with m, m, three colons, E and a colon. These become bytes.
    let (sandbox, _) = cases(GENERATE, "llama")
        .find(|(_, case)| case["name"] == "llama3")
        .unwrap();
    let mut json: Value = serde_json::from_slice(&sandbox.read("model/tokenizer.json")).unwrap();
    json["decoder"] = json!({"type": "ByteFallback"});
    let vocab = json["model"]["vocab"].as_object_mut().unwrap();
    for (word, byte) in [("m", "<0x0A>"), (":", "<0xE2>")] {
        let id = vocab.remove(word).unwrap();
        vocab.insert(byte.into(), id);
    }
    sandbox.write("model/tokenizer.json", json.to_string());
    let text = "\n\n\u{fffd}\u{fffd}\u{fffd}E\u{fffd}";
    let run = |flag| sandbox.run(&format!("--model model --f32 --raw {flag}"), &PROMPT);
    assert_eq!(run("--json").field::<String>("text"), [text]);
    assert_eq!(run("").stdout, format!("{text}\n"));
}
