# Stands in for a second agent, who is woken only when it is mentioned.
cat >reviewer.prompt
[ -n "$DESK_MESSAGE_ID" ] || exit 0

case $(desk channels read "$DESK_CHANNEL" --unread) in
*"again?"*)
    desk channels post "$DESK_CHANNEL" "@builder Approved." ;;
*"can you check?"*)
    desk channels post "$DESK_CHANNEL" "@builder the cart is fine, but \`refund()\` still uses floats." ;;
esac
