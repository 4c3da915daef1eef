# Makes the demo's repository, in the current folder.
set -e
git init -q -b main
cat > total.sh <<'END'
# Prints what a cart costs, in cents.
total=$1
echo "$total"
END
cat > test.sh <<'END'
total=$(sh total.sh 10000)
[ "$total" -gt 5000 ] && [ "$total" -lt 20000 ] || { echo "FAIL: a cart of 10000 cents costs $total"; exit 1; }
END
git add .
git -c user.name=you -c user.email=you@example.com commit -qm "Start the shop"
