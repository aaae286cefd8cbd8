#!/bin/sh
# A minimal Agent Client Protocol agent, for the tests that need only Rust. For each prompt it sources the script
# $FAKE_TURN, which uses the functions below. It appends every request to $FAKE_TURN.log.

send_update() {
  printf '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{%s}}}\n' "$1"
}

# The argument is the content of a JSON string.
send_text() {
  send_update '"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"'"$1"'"}'
}

# Takes a tool's name and JSON input. Succeeds if the hook lets the call proceed.
run_hook() {
  printf '{"hook_event_name":"PreToolUse","tool_name":"%s","tool_use_id":"%s","tool_input":%s}' "$1" "$1" "$2" |
    "$COPSE_EXECUTABLE" tool-hook
}

while IFS= read -r line; do
  printf '%s\n' "$line" >>"$FAKE_TURN.log"
  id=${line#*'"id":'}
  response='"result":{}'
  case $line in
  *'"method":"initialize"'*)
    response='"result":{"protocolVersion":1,"agentCapabilities":{"sessionCapabilities":{"resume":{},"systemPrompt":{}}}}' ;;
  *'"method":"session/new"'*) response=${FAKE_NEW_SESSION:-'"result":{"sessionId":"s"}'} ;;
  *'"method":"session/prompt"'*)
    response='"result":{"stopReason":"end_turn"}'
    # shellcheck source=/dev/null
    . "$FAKE_TURN"
    ;;
  *'"method":"session/cancel"'*) continue ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,%s}\n' "${id%%,*}" "$response"
done
