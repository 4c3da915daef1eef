# Stands in for a coding agent. It edits files and says done, and never runs git.
[ "$DESK_DUTY" = work ] || exit 0

add() {
    { sed '$d' total.sh; echo "$1"; tail -n 1 total.sh; } > "$TMPDIR/$DESK_TASK" && cp "$TMPDIR/$DESK_TASK" total.sh
}

if grep -q '^<<<<<<<' total.sh; then
    grep -v '^[<=>]\{7\}' total.sh > "$TMPDIR/$DESK_TASK" && cp "$TMPDIR/$DESK_TASK" total.sh
elif grep -q '120 / 10)' total.sh; then
    sed 's|120 / 10)|120 / 100)|' total.sh > "$TMPDIR/$DESK_TASK" && cp "$TMPDIR/$DESK_TASK" total.sh
else
    case $DESK_TASK in
        t1) add 'total=$((total * 90 / 100))' ;;
        t2) add 'total=$((total + 500))' ;;
        t3) add 'total=$((total * 120 / 10))' ;;
    esac
fi

# The first two wait for each other, so that they are sure to change the same line.
until [ -e "$TMPDIR/t1" ] && [ -e "$TMPDIR/t2" ]; do sleep 0.1; done
case $DESK_TASK in
    t1) desk tasks done "Take 10% off" ;;
    t2) desk tasks done "Charge 500 cents for shipping" ;;
    t3) desk tasks done "Add 20% tax" ;;
esac
