# Stands in for a headless agent. It speaks just enough of the Agent Client Protocol.
field() { printf %s "$request" | sed -n "s/.*\"$1\":\(\"[^\"]*\"\).*/\1/p"; }
reply() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$(field id)" "$1"; }

while IFS= read -r request; do
    case $request in
    *'"initialize"'*) reply '{"protocolVersion":1}' ;;
    *'"session/new"'*) reply "{\"sessionId\":\"s$((count += 1))\"}" ;;
    *'"session/prompt"'*)
        case ${request#*Answer this} in
        *"release notes"*) answer="@writer please draft one line about the rounding fix." ;;
        *"please draft"*) answer="Totals and refunds are now exact to the cent. @editor will that do?" ;;
        *) answer="That will do. The notes are ready." ;;
        esac
        printf '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":%s,"update":%s}}\n' \
            "$(field sessionId)" \
            "{\"sessionUpdate\":\"agent_message_chunk\",\"content\":{\"type\":\"text\",\"text\":\"$answer\"}}"
        reply '{"stopReason":"end_turn"}'
        ;;
    esac
done
