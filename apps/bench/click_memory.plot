# For gnuplot. `runs` is a file with the output of click_memory.py.
set terminal svg size 820,440 font "sans,12" background "white"
set logscale x
set xrange [2:3000]
set offsets 0, 0, 0.003, 0.003
set xlabel "Memory of the table, MB"
set ylabel "AUC on synthetic clicks"
set grid
set key outside right center reverse Left
series = "unlimited bf16 hashing MinCount LeastRecent LeastFrequent together"
titles = "'No limit' 'bf16' 'Hashing into fewer rows' MinCount LeastRecent LeastFrequent 'bf16, MinCount, LeastFrequent'"
colors = "#000000 #cc79a7 #999999 #e69f00 #56b4e9 #0072b2 #009e73"
plot for [i=1:7] "< grep '^" . word(series, i) . " ' " . runs using 2:3 title word(titles, i) \
  with linespoints linewidth 2 pointtype 7 linecolor rgb word(colors, i)
