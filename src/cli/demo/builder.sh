# Stands in for a coding agent. desk runs it once per delivery, with the prompt on stdin.
cat >builder.prompt
[ -n "$DESK_MESSAGE_ID" ] || exit 0

case $(desk channels read "$DESK_CHANNEL" --unread) in
*"Approved"*)
    desk channels post "$DESK_CHANNEL" "@human the total is right now: reviewed, tested and merged." ;;
*"refund"*)
    desk channels post "$DESK_CHANNEL" "Good catch. Refunds use cents too, with a test. @reviewer again?" ;;
*"cent off"*)
    desk channels post "$DESK_CHANNEL" <<'END'
Found it: 3 x 0.10 was summed as a float. I switched to integer cents.
@reviewer can you check?
END
    ;;
esac
