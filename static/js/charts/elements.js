// As elements of their own, charts also come to life when a live update brings them in.

import { ChartSet } from './chart-set.js';
import { HeatMap } from './heat-map.js';
import { ReportCharts } from './report-charts.js';

customElements.define('chart-set', ChartSet);
customElements.define('heat-map', HeatMap);
customElements.define('report-charts', ReportCharts);
