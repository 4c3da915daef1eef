# Stands in for a lead: it splits the goal into tasks, and reports once they have landed.
if [ "$DESK_DUTY" = results ]; then
    desk channels post shop "@human The checkout is ready: all three changes have landed on the branch team."
elif desk channels read shop --unread | grep -q "a discount, shipping and tax"; then
    desk tasks add "Add a discount"
    desk tasks add "Add shipping"
    desk tasks add "Add tax" --after t1,t2
fi
