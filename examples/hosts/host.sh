#!/usr/bin/env bash
# An example Copse host using curl and jq: registers its bots, watches the tree, checks each message's permission, and
# runs steps.
set -euo pipefail

url=${COPSE_ADDRESS:-127.0.0.1:7070}
[[ $url == *://* ]] || url=http://$url
export HOST_ID=shell-$$-$RANDOM$RANDOM
status_names=(OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED
  RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED)

# Call your model here. $1 is the bot's JSON, with `model` and `prompt`. The conversation is on standard input.
# COPSE_TOKEN is the step's credential, so the model's calls to Copse are its bot's.
ask_model() {
  sleep "${THINK_SECONDS:-0}"
  local conversation
  conversation=$(cat)
  [[ $conversation != *"Pretend to fail"* ]] || { echo "the model is out of order"; return 1; }
  local approval_pattern='Pretend to approve.*compared with: "([^"]+)".*OUTPUT ([a-z]+):'
  if [[ $conversation =~ $approval_pattern ]]; then
    printf 'OUTPUT verdict: %s\nOUTPUT %s: No findings.\n' "${BASH_REMATCH[@]:1}"
    return
  fi
  echo "$(jq -r .name <<<"$1") read ${#conversation} characters."
}

# The host's own policy, used when Copse abstains. Allows only messages between the owner and a local bot.
is_allowed_by_host_policy() {
  [[ ($1 == owner || $2 == owner) && $1 != @* && $2 != @* ]]
}

# Usage: call_rpc METHOD [CURL FLAGS] < REQUEST. Prints the response. On an error, prints a JSON status and returns 1.
call_rpc() {
  # curl omits a header whose value is empty. The token is passed through a pipe, because other users can read a
  # process's command line.
  curl --silent --no-buffer --fail-with-body --data-binary @- "$url/copse.v1.$1" "${@:2}" \
    --header "copse-namespace: ${COPSE_NAMESPACE:-}" \
    --header @<(echo "${COPSE_TOKEN:+authorization: Bearer $COPSE_TOKEN}") && return
  local curl_status=$?
  ((curl_status == 22)) || printf '\n{"code":%d,"message":"curl ended with %d"}\n' $((curl_status == 28 ? 4 : 14)) $curl_status
  return 1
}

# Prints the gRPC code name of the JSON status in $1. A non-JSON response, such as a proxy's error page, is UNAVAILABLE.
get_status_name() {
  echo "${status_names[$(tail -n 1 <<<"$1" | jq -R '(try fromjson.code) // 14')]}"
}

back_off_or_exit() {
  echo "$(get_status_name "$1"): $(jq -Rr 'try fromjson.message' <<<"$1")" >&2
  case $(get_status_name "$1") in
    UNAVAILABLE | RESOURCE_EXHAUSTED | DEADLINE_EXCEEDED | CANCELLED | INTERNAL | UNKNOWN) sleep 1 ;;
    *) kill -USR2 $$; exit 1 ;;
  esac
}

# Retries a call until it succeeds or fails with a non-retryable code. Use only for idempotent calls.
call_with_retry() {
  local response
  until response=$(call_rpc "$1" --max-time 30 <<<"$2"); do back_off_or_exit "$response"; done
  echo "$response"
}

watch_tree() {
  local bots='{}' cursor='' change line
  while true; do
    change=''
    while read -r line; do
      line=${line#data: }
      if [[ $line == '{"code":'* ]]; then
        if [[ $(get_status_name "$line") == OUT_OF_RANGE ]]; then cursor=''; else back_off_or_exit "$line"; fi
      elif [[ $line == '{'*'}' ]]; then
        change+=$line
        [[ $(jq -r .cursor <<<"$line") ]] || continue # A cursor marks the last message of a change.
        bots=$(jq -cs 'reduce .[1:][].events[] as $event (if .[1].snapshot then {} else .[0] end;
          if $event.bot then .[$event.bot.id] = $event.bot else del(.[$event.removedBotId // empty]) end)' <<<"$bots$change")
        jq -r '.events[].bot | values | "tree: " + (.path | join(" > "))' <<<"$change"
        echo "the tree has $(jq length <<<"$bots") bots"
        cursor=$(jq -r .cursor <<<"$line") change=''
      fi
    done < <(jq -n --arg cursor "$cursor" '{$cursor}' | call_rpc TreeService/WatchTree)
    sleep 1
  done
}

# Delivers a message if the policy allows it. Fails closed: if CheckSend fails, nothing is delivered.
send_message() {
  local decision verdict
  if ! decision=$(jq -n --arg sender "$1" --arg target "$2" '{$sender, $target}' | call_rpc PolicyService/CheckSend --max-time 2); then
    echo "refused $1 -> $2: no verdict ($(get_status_name "$decision"))"
    return
  fi
  verdict=$(jq -r .verdict <<<"$decision")
  if [[ $verdict == VERDICT_ALLOW ]] || { [[ $verdict == VERDICT_ABSTAIN ]] && is_allowed_by_host_policy "$1" "$2"; }; then
    echo "delivered $1 -> $2: $3"
  else
    echo "refused $1 -> $2: $(jq -r '(.explanation | select(. != "")) // "this host does not allow it"' <<<"$decision")"
  fi
}

# Usage: report_step STEP < REPORT. Prints the status of the report's outcome.
report_step() {
  call_with_retry HostService/Report "$(jq --arg token "$(jq -r .token <<<"$1")" '{hostId: env.HOST_ID, reports: [{$token} + .]}')" |
    jq -r '.outcomes[0].status | ltrimstr("REPORT_STATUS_")'
}

start_step() {
  [[ $(report_step "$step" <<<'{"accepted": {}}') == @(RECORDED|REPEATED) ]] || return 0
  conversation=$work_directory/bot-$(jq -r '.bot.id | @uri' <<<"$step")
  jq -r .text <<<"$step" >>"$conversation"
  set -m # Use a new process group, so that the model and its children can be killed together.
  COPSE_TOKEN=$(jq -r .credential <<<"$step") ask_model "$(jq .bot <<<"$step")" <"$conversation" >"$work_directory/reply" &
  model_pid=$!
  set +m
  echo "started $(jq -r .nodeId <<<"$step")"
}

finish_step() {
  local failed=null status
  wait "$model_pid" || failed=true
  echo "finished $(jq -r .nodeId <<<"$step"): $(jq -Rs . "$work_directory/reply")"
  status=$(tee -a "$conversation" <"$work_directory/reply" | jq -Rs "{reply: {text: ., failed: $failed}}" | report_step "$step")
  # INVALID means that the reply was too large. The step is still open, so report a failure.
  [[ $status != INVALID ]] || status=$(report_step "$step" <<<'{"reply": {"text": "The reply was too large.", "failed": true}}')
  [[ $status == @(RECORDED|REPEATED) ]] || echo "the reply was not taken: $status"
  model_pid=''
}

# Runs one step at a time. Keeps polling while busy, because a poll is also the heartbeat and returns withdrawals.
poll_steps() {
  model_pid='' stopping=''
  trap 'stopping=yes' USR1
  trap '[[ -z $model_pid ]] || kill -- "-$model_pid"' EXIT
  while [[ $model_pid || -z $stopping ]]; do
    poll_response=$(call_with_retry HostService/Poll "$(jq -n --arg model_pid "$model_pid" '{hostId: env.HOST_ID, confirm: true,
      heartbeatTimeout: "\(env.COPSE_HEARTBEAT_TIMEOUT // 60)s",
      noticesOnly: ($model_pid != ""), wait: (if $model_pid == "" then "3s" else "0.5s" end)}')")
    if [[ $model_pid ]] && ! kill -0 "$model_pid" 2>/dev/null; then
      finish_step
    elif [[ $model_pid ]] && jq -se '.[0] as $step | .[1] | any(.withdrawn[]; .token == $step.token)
        or any(.releases[]; .runId == $step.runId)' <<<"$step$poll_response" >/dev/null; then
      kill -- "-$model_pid" || true
      model_pid=''
      echo "dropped $(jq -r .nodeId <<<"$step")"
    fi
    if [[ $(jq '.releases | length' <<<"$poll_response") != 0 ]]; then
      jq -r '.releases[].botIds[] | @uri' <<<"$poll_response" | while read -r bot; do rm -f "$work_directory/bot-$bot"; done
      call_with_retry HostService/Report "$(jq '{hostId: env.HOST_ID, releasedRunIds: [.releases[].runId]}' <<<"$poll_response")" >/dev/null
      jq -r '"released " + .releases[].runId' <<<"$poll_response"
    fi
    if [[ $(jq '.steps | length' <<<"$poll_response") != 0 ]]; then
      step=$(jq '.steps[0]' <<<"$poll_response")
      start_step
    fi
  done
  jq -n '{hostId: env.HOST_ID}' | call_rpc HostService/Leave --max-time 5 >/dev/null
}

shut_down() {
  trap - INT TERM
  echo "finishing the step in hand; a second signal ends it"
  kill -USR1 "$poll_pid"
  wait "$poll_pid"
  exit
}

trap 'exit 1' USR2

# Registering an existing id does not move the bot, so this is idempotent.
call_with_retry TreeService/RegisterBot '{"id": "chief", "name": "Chief", "main": true}' >/dev/null
call_with_retry TreeService/RegisterBot '{"id": "dev", "name": "Developer", "role": "Writes code"}' >/dev/null
call_with_retry TreeService/RegisterBot '{"id": "travel", "name": "Travel", "role": "Books trips"}' >/dev/null

work_directory=$(mktemp -d)
set -m
poll_steps </dev/null &
poll_pid=$!
watch_tree </dev/null &
watch_pid=$!
set +m
# Cleanup process: when this script exits, even by SIGKILL, the pipe closes and it kills both background loops.
exec 3> >(trap '' INT TERM HUP; cat; kill -- "-$poll_pid" "-$watch_pid" 2>/dev/null || true; rm -rf "$work_directory")
trap shut_down INT TERM
# A placeholder for your bots' messaging tool: sends each line of standard input as a message.
while read -r sender target text; do
  if [[ $text ]]; then send_message "$sender" "$target" "$text"; else echo "type SENDER TARGET TEXT"; fi
done
wait "$poll_pid"
